//! One bucket, container or HTTP server, and the clients that reach it.

use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use parking_lot::RwLock;

use super::wave::Latency;
use super::{Options, is_on, profile};
use crate::{Error, Result};

/// Few enough that a wrong endpoint is reported in about a second.
pub(super) const MAX_RETRIES: usize = 6;

pub(super) type Client = Arc<dyn ObjectStore>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    S3,
    Google,
    Azure,
    Http,
}

pub(super) struct Bucket {
    pub kind: Kind,
    /// Scheme and authority, with no slash after them.
    pub url: String,
    pub latency: Latency,
    options: Arc<Options>,
    /// Made on first use: a bucket that is only reached through grants needs no settings of its own.
    client: OnceLock<Client>,
    /// Clients with a catalog's credentials, longest prefix first.
    grants: RwLock<Vec<(Path, Client)>>,
}

impl Bucket {
    pub fn new(kind: Kind, url: String, options: Arc<Options>) -> Arc<Self> {
        let (client, grants) = Default::default();
        Arc::new(Bucket { kind, url, latency: Latency::default(), options, client, grants })
    }

    /// The client that may reach `path`.
    pub fn client(&self, path: &Path) -> Result<Client> {
        let grants = self.grants.read();
        let granted = grants.iter().find(|(prefix, _)| path.prefix_matches(prefix)).map(|(_, client)| client);
        if let Some(client) = granted.or(self.client.get()) {
            return Ok(client.clone());
        }
        let client = self.connect(&Options::new())?;
        Ok(self.client.get_or_init(|| client).clone())
    }

    pub fn grant(&self, prefix: &Path, options: &Options) -> Result<()> {
        let client = self.connect(options)?;
        let mut grants = self.grants.write();
        grants.retain(|(other, _)| other != prefix);
        grants.push((prefix.clone(), client));
        grants.sort_by_key(|(prefix, _)| std::cmp::Reverse(prefix.as_ref().len()));
        Ok(())
    }

    fn connect(&self, granted: &Options) -> Result<Client> {
        let mut options = Options::clone(&self.options);
        // Two sets of credentials must never be mixed, nor two spellings of the endpoint.
        let families: [&[&str]; 3] = [
            &["aws_access_key_id", "aws_secret_access_key", "aws_session_token", "aws_token", "aws_skip_signature"],
            &["aws_endpoint", "aws_endpoint_url", "aws_endpoint_url_s3"],
            &["azure_storage_sas_token", "azure_storage_account_key", "azure_storage_access_key"],
        ];
        for family in families.iter().filter(|family| family.iter().any(|name| granted.contains_key(*name))) {
            options.retain(|name, _| !family.contains(&name.as_str()));
        }
        options.extend(granted.clone());
        self.build(options).map_err(|reason| Error::Settings(format!("cannot use {}: {reason}", self.url)))
    }

    fn build(&self, mut options: Options) -> Result<Client, Box<dyn std::error::Error>> {
        let backoff =
            BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(2), base: 3.0 };
        let retry = RetryConfig { backoff, max_retries: MAX_RETRIES, retry_timeout: Duration::from_secs(9) };
        Ok(match self.kind {
            Kind::S3 => {
                let mut builder = AmazonS3Builder::new().with_url(&self.url).with_retry(retry);
                if let Some(credentials) = profile::apply(&mut options)? {
                    builder = builder.with_credentials(credentials);
                } else {
                    check_credentials(&options)?;
                }
                let builder = configure(builder, &options, "aws_", AmazonS3Builder::with_config);
                check_endpoint(&builder)?;
                Arc::new(builder.build()?)
            }
            Kind::Google => {
                let mut builder = GoogleCloudStorageBuilder::new().with_url(&self.url).with_retry(retry);
                if let Some(bearer) = options.remove("google_bearer_token") {
                    let credential = object_store::gcp::GcpCredential { bearer };
                    builder =
                        builder.with_credentials(Arc::new(object_store::StaticCredentialProvider::new(credential)));
                }
                Arc::new(configure(builder, &options, "google_", GoogleCloudStorageBuilder::with_config).build()?)
            }
            Kind::Azure => {
                let builder = MicrosoftAzureBuilder::new().with_url(&self.url).with_retry(retry);
                let builder = configure(builder, &options, "identity_endpoint", MicrosoftAzureBuilder::with_config);
                Arc::new(configure(builder, &options, "azure_", MicrosoftAzureBuilder::with_config).build()?)
            }
            Kind::Http => {
                let client = ClientOptions::new().with_allow_http(self.url.starts_with("http:"));
                Arc::new(HttpBuilder::new().with_url(&self.url).with_retry(retry).with_client_options(client).build()?)
            }
        })
    }
}

/// Gives `builder` each option that starts with `prefix` and that it knows.
fn configure<B, K: FromStr>(builder: B, options: &Options, prefix: &str, set: fn(B, K, String) -> B) -> B {
    let own = options.iter().filter(|(name, _)| name.starts_with(prefix));
    let known = own.filter_map(|(name, value)| Some((name.parse().ok()?, value.clone())));
    known.fold(builder, |builder, (key, value)| set(builder, key, value))
}

/// AWS's tools let a user forbid asking the machine for its role; `object_store` would ask all the same.
fn check_credentials(options: &Options) -> Result<(), &'static str> {
    let sources = ["aws_access_key_id", "aws_secret_access_key", "aws_container_credentials_relative_uri"];
    let pairs = [
        ["aws_web_identity_token_file", "aws_role_arn"],
        ["aws_container_credentials_full_uri", "aws_container_authorization_token_file"],
    ];
    let has = |name: &&str| options.contains_key(*name);
    let has_source = sources.iter().any(has) || pairs.iter().any(|pair| pair.iter().all(has));
    if !has_source && is_on(options.get("aws_ec2_metadata_disabled")) && !is_on(options.get("aws_skip_signature")) {
        return Err("no credentials are set; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE");
    }
    Ok(())
}

/// `object_store` panics on a malformed endpoint, and reports a plaintext one only as a "builder error".
fn check_endpoint(builder: &AmazonS3Builder) -> Result<(), &'static str> {
    let setting = |key| builder.get_config_value(&key);
    let region = setting(AmazonS3ConfigKey::Region).unwrap_or_default();
    if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return Err("AWS_REGION must be a name such as us-east-1");
    }
    let Some(endpoint) = setting(AmazonS3ConfigKey::S3Endpoint).or(setting(AmazonS3ConfigKey::Endpoint)) else {
        return Ok(());
    };
    let allow_http = is_on(setting(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp)).as_ref());
    let url = url::Url::parse(&endpoint).ok().filter(|url| url.password().is_none() && is_plain_url(&endpoint));
    match url.as_ref().map(url::Url::scheme) {
        Some("http") if !allow_http => Err("the endpoint is plain HTTP; set AWS_ALLOW_HTTP=true if that is meant"),
        Some("http" | "https") => Ok(()),
        _ => Err("the endpoint (AWS_ENDPOINT) must be a URL such as https://host:9000"),
    }
}

fn is_plain_url(text: &str) -> bool {
    text.contains("://") && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~:/[]%".contains(&byte))
}
