//! REST catalogs: the three requests that reading a table takes.
//!
//! The `iceberg` crate's own client drops `storage-credentials`, and copies replies, secrets and all, into its errors.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use iceberg::spec::TableMetadata;
use needle::store::{Stores, block_on};
use needle::{Error, Result};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::metadata;
use super::vended::{Access, Credential, Properties};
use crate::spec::{RestCatalog, Secrets};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const RETRY_PAUSES_MS: [u64; 3] = [50, 200, 800];

pub(crate) struct Client {
    catalog: RestCatalog,
    secrets: Secrets,
    http: reqwest::Client,
    session: Mutex<Session>,
    access: Access,
}

#[derive(Default)]
struct Session {
    /// The token that the client credentials were exchanged for.
    token: Option<String>,
    config: Option<Config>,
}

#[derive(Clone, Deserialize)]
struct Config {
    defaults: Option<Properties>,
    overrides: Option<Properties>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Table {
    metadata: Value,
    config: Option<Properties>,
    storage_credentials: Option<Vec<Credential>>,
}

impl Client {
    pub fn new(stores: &Stores, catalog: RestCatalog, secrets: Secrets) -> Result<Arc<Self>> {
        check_url("--rest-uri", &catalog.uri)?;
        catalog.oauth2_uri.iter().try_for_each(|uri| check_url("--rest-oauth2-uri", uri))?;
        // A secret read from a file often ends in a newline.
        let tidy = |secret: Option<String>| secret.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let secrets = Secrets { token: tidy(secrets.token), credential: tidy(secrets.credential) };
        let http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(60))
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|error| Error::Catalog(format!("cannot set up an HTTP client: {error}")))?;
        Ok(Arc::new(Client { catalog, secrets, http, session: Mutex::default(), access: Access::new(stores) }))
    }

    pub fn load(self: &Arc<Self>) -> Result<TableMetadata> {
        let config = self.config()?;
        let mut properties = config.defaults.unwrap_or_default();
        let overrides = config.overrides.unwrap_or_default();
        let setting = |name: &str| overrides.get(name).or(properties.get(name)).and_then(Value::as_str);

        let uri = overrides.get("uri").and_then(Value::as_str).unwrap_or(&self.catalog.uri);
        // The prefix and the separator come encoded.
        let prefix = setting("prefix").map(|prefix| prefix.trim_matches('/')).filter(|prefix| !prefix.is_empty());
        let prefix = prefix.map(|prefix| format!("/{prefix}")).unwrap_or_default();
        let escape = |name| utf8_percent_encode(name, ESCAPED).to_string();
        let levels: Vec<_> = self.catalog.table.namespace.split('.').map(escape).collect();
        let namespace = levels.join(setting("namespace-separator").unwrap_or("%1F"));
        let url = format!("{}{prefix}/namespaces/{namespace}/tables/{}", v1(uri), escape(&self.catalog.table.name));

        let what = format!("the table {}", self.catalog.table);
        let table: Table = self.get(&what, || match self.catalog.own_credentials {
            true => self.http.get(&url),
            false => self.http.get(&url).header("X-Iceberg-Access-Delegation", "vended-credentials"),
        })?;
        let metadata = metadata::parse(table.metadata).map_err(|reason| self.failure(&what, &reason))?;
        if !self.catalog.own_credentials {
            properties.extend(overrides.into_iter().chain(table.config.unwrap_or_default()));
            if self.access.install(&metadata, &properties, &table.storage_credentials.unwrap_or_default())? {
                self.renew_in_background();
            }
        }
        Ok(metadata)
    }

    pub fn keep_access(self: &Arc<Self>) -> Result<()> {
        if self.catalog.own_credentials {
            return Ok(());
        }
        self.load().map(drop).inspect_err(|_| {
            self.access.failed();
            self.renew_in_background();
        })
    }

    fn renew_in_background(self: &Arc<Self>) {
        let client = Arc::downgrade(self);
        self.access.start_renewing(move || client.upgrade().map(|client| client.load().map(drop)));
    }

    fn config(&self) -> Result<Config> {
        if let Some(config) = &self.session.lock().config {
            return Ok(config.clone());
        }
        let url = format!("{}/config", v1(&self.catalog.uri));
        let query: Vec<_> = self.catalog.warehouse.iter().map(|warehouse| ("warehouse", warehouse)).collect();
        let config: Config = self.get("the configuration", || self.http.get(&url).query(&query))?;
        Ok(self.session.lock().config.insert(config).clone())
    }

    fn get<T: DeserializeOwned>(&self, what: &str, request: impl Fn() -> RequestBuilder) -> Result<T> {
        let attempt = || {
            let token = self.token()?;
            self.send(what, || token.iter().fold(request(), RequestBuilder::bearer_auth))
        };
        let mut reply = attempt()?;
        // A token that has expired is exchanged again.
        if is_denial(reply.0) && self.session.lock().token.take().is_some() {
            reply = attempt()?;
        }
        let body = self.accept(what, reply)?;
        serde_json::from_slice(&body).map_err(|error| self.failure(what, &format!("its reply is invalid: {error}")))
    }

    fn token(&self) -> Result<Option<String>> {
        let known = self.secrets.token.clone().or_else(|| self.session.lock().token.clone());
        let (None, Some((id, secret))) = (&known, self.credential()) else { return Ok(known) };
        let url = self.catalog.oauth2_uri.clone().unwrap_or_else(|| format!("{}/oauth/tokens", v1(&self.catalog.uri)));
        let scope = self.catalog.scope.as_deref().unwrap_or("catalog");
        let mut form =
            BTreeMap::from([("grant_type", "client_credentials"), ("client_secret", secret), ("scope", scope)]);
        form.extend(id.map(|id| ("client_id", id)));
        let what = "an OAuth2 token";
        let body = self.accept(what, self.send(what, || self.http.post(&url).form(&form))?)?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let token = reply["access_token"].as_str().ok_or_else(|| self.failure(what, "its reply holds none"))?;
        self.session.lock().token = Some(token.to_owned());
        Ok(Some(token.to_owned()))
    }

    fn credential(&self) -> Option<(Option<&str>, &str)> {
        let credential = self.secrets.credential.as_deref()?;
        Some(credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret)))
    }

    fn send(&self, what: &str, request: impl Fn() -> RequestBuilder) -> Result<(StatusCode, Bytes)> {
        let mut pauses = RETRY_PAUSES_MS.into_iter();
        loop {
            let request = request();
            let reply: reqwest::Result<_> = block_on(async {
                let response = request.send().await?;
                Ok((response.status(), response.bytes().await?))
            });
            let may_pass = match &reply {
                Ok((status, _)) => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
                Err(error) => !error.is_timeout() && !error.is_builder(),
            };
            match pauses.next().filter(|_| may_pass) {
                Some(pause) => std::thread::sleep(Duration::from_millis(pause)),
                None => return reply.map_err(|error| self.failure(what, &root_cause(&error))),
            }
        }
    }

    /// The body of a reply that is a success.
    fn accept(&self, what: &str, (status, body): (StatusCode, Bytes)) -> Result<Bytes> {
        if status.is_success() {
            return Ok(body);
        }
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let messages = [&reply["error"]["message"], &reply["error_description"], &reply["error"]];
        let message = messages.into_iter().find_map(Value::as_str).map(|text| format!(" ({text})")).unwrap_or_default();
        let remedy = match status {
            _ if is_denial(status) => "; check NEEDLE_ICEBERG_TOKEN or NEEDLE_ICEBERG_CREDENTIAL",
            StatusCode::NOT_FOUND => "; check the table's name, --rest-uri and --warehouse",
            _ => "",
        };
        Err(self.failure(what, &format!("it answered {}{message}{remedy}", status.as_u16())))
    }

    /// A catalog may repeat what it was sent, so `reason` is cleared of secrets.
    fn failure(&self, what: &str, reason: &str) -> Error {
        let session = self.session.lock();
        let secrets = [self.secrets.token.as_deref(), self.credential().map(|pair| pair.1), session.token.as_deref()];
        let secrets = secrets.into_iter().flatten().filter(|secret| !secret.is_empty());
        let reason = secrets.fold(reason.to_owned(), |reason, secret| reason.replace(secret, "***"));
        Error::Catalog(format!("cannot get {what} from the catalog {}: {reason:.600}", self.catalog.uri))
    }
}

/// 419 is the protocol's status for an expired token.
fn is_denial(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 403 | 419)
}

fn v1(uri: &str) -> String {
    format!("{}/v1", uri.trim_end_matches('/'))
}

fn check_url(flag: &str, text: &str) -> Result<()> {
    let is_plain = |url: Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    if Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https") && is_plain(url)) {
        return Ok(());
    }
    Err(Error::Settings(format!(
        "{flag} must be an http:// or https:// URL with no user, password or query, since the index stores it"
    )))
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
