//! Storage settings and credentials that a REST catalog hands out with a table, and their renewal.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant, SystemTime};

use iceberg::spec::TableMetadata;
use needle::store::{Location, Stores};
use needle::{Error, Result};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

/// Credentials are renewed at half their life, within these bounds. The longer is also for those that name no expiry.
const SOONEST: Duration = Duration::from_millis(250);
const LATEST: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Iceberg's property, and the stores' option for it.
const OPTIONS: [(&str, &str); 7] = [
    ("s3.access-key-id", "AWS_ACCESS_KEY_ID"),
    ("s3.secret-access-key", "AWS_SECRET_ACCESS_KEY"),
    ("s3.session-token", "AWS_SESSION_TOKEN"),
    ("s3.endpoint", "AWS_ENDPOINT"),
    ("client.region", "AWS_REGION"),
    ("s3.region", "AWS_REGION"),
    ("gcs.oauth2.token", "GOOGLE_BEARER_TOKEN"),
];

pub(super) type Properties = BTreeMap<String, Value>;
type Options = BTreeMap<String, String>;

#[derive(Deserialize)]
pub(super) struct Credential {
    prefix: String,
    config: Properties,
}

/// What has been granted to the stores for one table.
pub(super) struct Access {
    stores: Stores,
    granted: Arc<Mutex<Granted>>,
    /// Wakes the renewing thread, and ends it when dropped.
    renewer: OnceLock<mpsc::Sender<()>>,
}

#[derive(Default)]
struct Granted {
    options: HashMap<String, Options>,
    renew_at: Option<Instant>,
}

impl Access {
    pub fn new(stores: &Stores) -> Self {
        Access { stores: stores.clone(), granted: Arc::default(), renewer: OnceLock::new() }
    }

    /// Grants what came with `table`, and says whether there is anything to renew.
    pub fn install(&self, table: &TableMetadata, shared: &Properties, credentials: &[Credential]) -> Result<bool> {
        let mut granted = self.granted.lock();
        let due = granted.renew_at.is_none_or(|at| at <= Instant::now());
        let mut next = granted.renew_at.filter(|_| !due);
        for (folder, properties) in self.scopes(table, shared, credentials) {
            let (name, options, life) =
                (folder.to_string(), options(&folder, &properties), remaining_life(&properties));
            let old = granted.options.get(&name);
            // Catalogs mint new keys for each request, and new keys mean new connections, so good ones are kept.
            if options.is_empty() || (old.is_some() && life.is_some() && !due) {
                continue;
            }
            if old != Some(&options) {
                folder.grant(options.clone())?;
                granted.options.insert(name, options);
            }
            let renew_at = Instant::now() + life.map_or(LATEST, |life| (life / 2).clamp(SOONEST, LATEST));
            next = Some(next.map_or(renew_at, |next| next.min(renew_at)));
        }
        granted.renew_at = next;
        Ok(next.is_some())
    }

    /// The folders to grant, each with its properties.
    ///
    /// A credential whose prefix is wider than the table is narrowed to it: the index may be in the same bucket.
    fn scopes(
        &self,
        table: &TableMetadata,
        shared: &Properties,
        credentials: &[Credential],
    ) -> Vec<(Location, Properties)> {
        let moved = ["write.data.path", "write.metadata.path"].map(|name| table.properties().get(name));
        let mut folders: Vec<&str> = moved.into_iter().flatten().map(String::as_str).collect();
        folders.push(table.location());
        let covers = |prefix: &str, folder: &str| format!("{folder}/").starts_with(prefix);
        let prefixes = credentials.iter().map(|credential| credential.prefix.as_str());
        let others: Vec<_> = prefixes.filter(|prefix| !folders.iter().any(|folder| covers(prefix, folder))).collect();
        let scopes = folders.into_iter().chain(others).filter_map(|folder| {
            let best = credentials.iter().filter(|c| covers(&c.prefix, folder)).max_by_key(|c| c.prefix.len());
            let mut properties = shared.clone();
            properties.extend(best.into_iter().flat_map(|credential| credential.config.clone()));
            let folder = self.stores.locate_literal(folder).ok().filter(|folder| folder.as_local().is_none())?;
            Some((folder, properties))
        });
        scopes.collect()
    }

    /// Notes that the catalog could not be asked, so that it is asked again soon.
    pub fn failed(&self) {
        self.granted.lock().renew_at = Some(Instant::now() + RETRY_AFTER);
    }

    /// Calls `reload`, which must lead to [`Self::install`], whenever renewal is due, until it gives `None`.
    pub fn start_renewing(&self, reload: impl Fn() -> Option<Result<(), Error>> + Send + 'static) {
        let renewer = self.renewer.get_or_init(|| {
            let (renewer, woken) = mpsc::channel();
            let granted = self.granted.clone();
            std::thread::spawn(move || renew(&granted, &woken, reload));
            renewer
        });
        // The time of the next renewal may have moved.
        renewer.send(()).ok();
    }
}

fn renew(granted: &Mutex<Granted>, woken: &mpsc::Receiver<()>, reload: impl Fn() -> Option<Result<(), Error>>) {
    loop {
        let wait = granted.lock().renew_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        match woken.recv_timeout(wait) {
            Ok(()) => continue,
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            Err(mpsc::RecvTimeoutError::Timeout) => {}
        }
        match reload() {
            None => return,
            Some(Ok(())) => {}
            Some(Err(error)) => {
                tracing::warn!("cannot renew the credentials for the table's files: {error}");
                std::thread::sleep(RETRY_AFTER);
            }
        }
    }
}

fn options(folder: &Location, properties: &Properties) -> Options {
    let text = |name: &str| properties.get(name)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let known = OPTIONS.iter().filter_map(|(property, option)| Some((option.to_string(), text(property)?)));
    let mut options: Options = known.collect();
    if options.get("AWS_ENDPOINT").is_some_and(|endpoint| endpoint.starts_with("http:")) {
        options.insert("AWS_ALLOW_HTTP".into(), "true".into());
    }
    // Azure's tokens are named after the account's host, or the account alone.
    if let Some(host) = url::Url::parse(&folder.to_string()).ok().as_ref().and_then(url::Url::host_str) {
        let names = [host, host.split('.').next().unwrap_or(host)];
        let token = names.iter().find_map(|name| text(&format!("adls.sas-token.{name}")));
        options.extend(token.map(|token| ("AZURE_STORAGE_SAS_TOKEN".into(), token)));
    }
    options
}

fn remaining_life(properties: &Properties) -> Option<Duration> {
    let expiries = properties.iter().filter(|(name, _)| name.contains("token-expires-at"));
    let first_ms = expiries.filter_map(|(_, ms)| ms.as_u64().or_else(|| ms.as_str()?.parse().ok())).min()?;
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    // Keys that seem expired on arrival tell of a wrong clock, and must not be asked for in a tight loop.
    Some(Duration::from_millis(first_ms).checked_sub(now).unwrap_or(2 * RETRY_AFTER))
}
