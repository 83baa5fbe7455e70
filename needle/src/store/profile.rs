//! AWS profiles, from `~/.aws/config` and `~/.aws/credentials`, which `object_store` does not read.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use parking_lot::Mutex;

use super::{Options, is_on, normalize};

/// Tools that fetch short-lived keys rewrite the files under a running daemon.
const REREAD_AFTER: Duration = Duration::from_secs(10);

/// Fills in what `options` leave unset from the chosen profile, and gives its keys if they are the ones to use.
pub(super) fn apply(options: &mut Options) -> Result<Option<AwsCredentialProvider>, String> {
    let has_any = |options: &Options, names: &[&str]| names.iter().any(|name| options.contains_key(*name));
    let unsigned = is_on(options.get("aws_skip_signature"));
    let has_credentials =
        unsigned || has_any(options, &["aws_access_key_id", "aws_secret_access_key", "aws_web_identity_token_file"]);
    let profile = Profile::chosen(options);
    let settings = match profile.read() {
        Ok(Some(settings)) => settings,
        _ if has_credentials => return Ok(None),
        Ok(None) if profile.name == "default" => return Ok(None),
        Ok(None) => return Err(format!("AWS_PROFILE names {:?}, which no AWS profile file has", profile.name)),
        Err(reason) => return Err(reason),
    };
    let mut inherit = |setting: &str, unless: &[&str]| {
        if let Some(value) = settings.get(setting).filter(|_| !has_any(options, unless)) {
            options.insert(unless[0].to_owned(), value.clone());
        }
    };
    inherit("region", &["aws_region", "aws_default_region"]);
    inherit("endpoint_url", &["aws_endpoint", "aws_endpoint_url", "aws_endpoint_url_s3"]);
    if has_credentials {
        return Ok(None);
    }
    if settings.contains_key("web_identity_token_file") {
        inherit("web_identity_token_file", &["aws_web_identity_token_file"]);
        inherit("role_arn", &["aws_role_arn"]);
        inherit("role_session_name", &["aws_role_session_name"]);
        return Ok(None);
    }
    // Going on to the machine's own role would act as someone the user did not choose.
    let unsupported = ["role_arn", "sso_session", "sso_start_url", "credential_process"];
    match (keys(&settings), unsupported.into_iter().find(|name| settings.contains_key(*name))) {
        (Some(keys), found) if found != Some("role_arn") => {
            Ok(Some(Arc::new(ProfileKeys { profile, latest: Mutex::new((Instant::now(), keys)) })))
        }
        (_, Some(setting)) => Err(format!(
            "the AWS profile {:?} uses {setting}, which Needle cannot follow; put its keys in the environment with \
             `aws configure export-credentials --format env`",
            profile.name
        )),
        _ => Ok(None),
    }
}

#[derive(Debug)]
struct Profile {
    name: String,
    config: Option<PathBuf>,
    credentials: Option<PathBuf>,
}

impl Profile {
    fn chosen(options: &Options) -> Self {
        let file = |option: &str, name: &str| {
            let usual = options.get("home").map(|home| Path::new(home).join(".aws").join(name));
            options.get(option).map(PathBuf::from).or(usual)
        };
        Profile {
            name: options.get("aws_profile").map_or("default", String::as_str).to_owned(),
            config: file("aws_config_file", "config"),
            credentials: file("aws_shared_credentials_file", "credentials"),
        }
    }

    /// The profile's settings, or `None` if neither file has it. The credentials file wins.
    fn read(&self) -> Result<Option<Options>, String> {
        let mut found: Option<Options> = None;
        for path in [&self.config, &self.credentials].into_iter().flatten() {
            let text = match std::fs::read(path) {
                Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => continue,
                Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
            };
            if let Some(settings) = section(&text, &self.name) {
                found.get_or_insert_default().extend(settings);
            }
        }
        Ok(found)
    }
}

/// The settings under `[name]` or `[profile name]`, without those nested under a service (`s3 =`).
fn section(text: &str, name: &str) -> Option<Options> {
    let mut settings: Option<Vec<_>> = None;
    let (mut inside, mut parent_indent) = (false, None);
    for line in text.trim_start_matches('\u{feff}').split(['\r', '\n']) {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if let Some((header, _)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
            let header = header.trim();
            inside = header.strip_prefix("profile ").unwrap_or(header).trim().trim_matches('"') == name;
            parent_indent = None;
            if inside {
                settings.get_or_insert_default();
            }
        } else if let Some((key, value)) = line.split_once('=')
            && inside
            && !line.starts_with(['#', ';'])
            && parent_indent.is_none_or(|parent| indent <= parent)
        {
            parent_indent = value.is_empty().then_some(indent);
            let value = [" #", " ;"].iter().fold(value, |value, mark| value.split(mark).next().unwrap_or(value));
            settings.get_or_insert_default().push((key.trim().to_owned(), value.trim().trim_matches('"').to_owned()));
        }
    }
    settings.map(normalize)
}

fn keys(settings: &Options) -> Option<Arc<AwsCredential>> {
    Some(Arc::new(AwsCredential {
        key_id: settings.get("aws_access_key_id")?.clone(),
        secret_key: settings.get("aws_secret_access_key")?.clone(),
        token: settings.get("aws_session_token").cloned(),
    }))
}

#[derive(Debug)]
struct ProfileKeys {
    profile: Profile,
    latest: Mutex<(Instant, Arc<AwsCredential>)>,
}

#[async_trait::async_trait]
impl CredentialProvider for ProfileKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut latest = self.latest.lock();
        if latest.0.elapsed() >= REREAD_AFTER {
            // A file caught half written leaves the old keys in use.
            let fresh = self.profile.read().ok().flatten().as_ref().and_then(keys);
            *latest = (Instant::now(), fresh.unwrap_or_else(|| latest.1.clone()));
        }
        Ok(latest.1.clone())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn profiles_are_read_as_people_save_them() {
        let cases = [
            ("plain", "[work]\nregion=eu\n", Some("eu")),
            ("config file", "[default]\nregion = us\n[profile work]\nregion = eu", Some("eu")),
            ("from Windows", "\u{feff}[ work ]\r\n\r\nRegion = eu\r\n", Some("eu")),
            ("lone CR", "[work]\rregion = eu\r", Some("eu")),
            ("quoted", "[work]\nregion = \"eu\"", Some("eu")),
            ("comments", "[work] # mine\nregion = eu # near\n# region = us\n; region = us", Some("eu")),
            ("indented", "[work]\n  output = json\n  region = eu", Some("eu")),
            ("nested", "[work]\ns3 =\n  region = us\nregion = eu\nsts =\n  region = us", Some("eu")),
            ("another's", "[work]\n[sso-session work]\nregion = us", None),
        ];
        for (name, text, region) in cases {
            assert_eq!(section(text, "work").unwrap().get("region").map(String::as_str), region, "{name}");
        }
    }

    #[test]
    fn rewritten_keys_are_picked_up() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("credentials");
        std::fs::write(&path, "[default]\naws_access_key_id=new\naws_secret_access_key=s").unwrap();
        let old = Arc::new(AwsCredential { key_id: "old".into(), secret_key: "s".into(), token: None });
        let profile = Profile { name: "default".into(), config: None, credentials: Some(path) };
        let provider = ProfileKeys { profile, latest: Mutex::new((Instant::now() - REREAD_AFTER, old)) };
        assert_eq!(futures::executor::block_on(provider.get_credential()).unwrap().key_id, "new");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_section_is_found_after_any_text(noise in "[\\[\\]=#; a-zé\r\n]{0,60}") {
            let settings = section(&format!("{noise}\n[work]\nregion=eu"), "work").unwrap();
            prop_assert_eq!(&settings["region"], "eu");
        }
    }
}
