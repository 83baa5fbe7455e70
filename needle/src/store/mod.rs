//! Files on a disk or an object store, behind one blocking interface.
//!
//! [`Stores`] turns text into a [`Location`]; a location opens a [`Reader`], which gives bytes of one version of a file
//! or an error. Local files are read with plain system calls. Requests to a store run on a private runtime, so every
//! call here may be made from any thread.

mod bucket;
mod failure;
mod listing;
mod local;
mod location;
#[cfg(test)]
pub(crate) mod mock;
mod object;
mod profile;
mod reader;
mod runtime;
#[cfg(test)]
mod tests;
mod wave;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use bucket::{Bucket, Kind};
pub(crate) use local::{TEMP_PREFIX, identity_of};
pub use location::Location;
use location::Place;
use object::Object;
use parking_lot::Mutex;

pub use reader::{Reader, merge_ranges, read_wave};
pub use runtime::block_on;

use crate::{Error, Result};

/// Makes and caches the clients of object stores. Clones share them. The default is configured by the environment.
#[derive(Clone)]
pub struct Stores(Arc<Shared>);

struct Shared {
    options: Arc<Options>,
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
}

/// Settings under the lower-case names of their environment variables.
type Options = BTreeMap<String, String>;

fn normalize(options: impl IntoIterator<Item = (String, String)>) -> Options {
    let set = options.into_iter().filter(|(_, value)| !value.trim().is_empty());
    set.map(|(name, value)| (name.to_ascii_lowercase(), value.trim().to_owned())).collect()
}

/// Whether a switch is on, in any of the spellings that `object_store` accepts.
fn is_on(value: Option<&String>) -> bool {
    value.is_some_and(|value| ["1", "true", "on", "yes", "y"].iter().any(|on| value.eq_ignore_ascii_case(on)))
}

impl Default for Stores {
    fn default() -> Self {
        let variables = std::env::vars_os();
        Self::with_options(variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())))
    }
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}

impl Stores {
    /// Configured by `options` in place of the environment, under the same names (`AWS_ENDPOINT`, ...).
    pub fn with_options(options: impl IntoIterator<Item = (String, String)>) -> Self {
        Stores(Arc::new(Shared { options: Arc::new(normalize(options)), buckets: Mutex::default() }))
    }

    /// Reads a path, which is made absolute, or a URL. Makes no request.
    ///
    /// `file:` and HTTP URLs are percent-decoded. Object names are literal, as they are to the stores' own tools.
    pub fn locate(&self, path_or_url: &str) -> Result<Location> {
        match file_url_path(path_or_url) {
            Some(path) => self.locate_literal(&decode(path)?),
            None => self.locate_literal(path_or_url),
        }
    }

    /// The same as [`Self::locate`], but a `file:` URL is literal too, as in a table's metadata.
    pub fn locate_literal(&self, path_or_url: &str) -> Result<Location> {
        let place = match (file_url_path(path_or_url), split_scheme(path_or_url)) {
            (Some(path), _) => Place::Local(local::absolute(path)?),
            (None, Some((scheme, rest))) => Place::Remote(self.object(&scheme.to_ascii_lowercase(), rest)?),
            (None, None) => Place::Local(local::absolute(path_or_url)?),
        };
        Ok(Location { stores: self.clone(), place })
    }

    fn object(&self, scheme: &str, rest: &str) -> Result<Object> {
        let (kind, scheme) = match scheme {
            "s3" | "s3a" | "s3n" => (Kind::S3, "s3"),
            "gs" | "gcs" => (Kind::Google, "gs"),
            "az" | "azure" | "abfs" | "abfss" => (Kind::Azure, scheme),
            "http" | "https" => (Kind::Http, scheme),
            _ => {
                return Err(Error::Settings(format!(
                    "cannot read {scheme}:// URLs; use a path, or a file:///, s3://, gs://, az:// or https:// URL"
                )));
            }
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // The URL is not repeated in these errors, since it may hold a secret.
        let has_user = authority.contains('@') && (kind != Kind::Azure || authority.contains(':'));
        if has_user || (kind != Kind::Http && authority.contains(':')) || (kind == Kind::Http && rest.contains('?')) {
            return Err(Error::Settings(format!(
                "{scheme}:// URLs are stored in the index, so they cannot hold a user, a password or a query; \
                 give credentials and endpoints in the environment"
            )));
        }
        if authority.is_empty() {
            return Err(Error::Settings(format!("the {scheme}:// URL names no bucket or host")));
        }
        if !authority.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:@[]".contains(&byte)) {
            return Err(Error::Settings(format!("{authority:?} is not the name of a bucket or host")));
        }
        let url = format!("{scheme}://{authority}");
        let mut buckets = self.0.buckets.lock();
        let bucket = buckets.entry(url.clone()).or_insert_with(|| Bucket::new(kind, url, self.0.options.clone()));
        match kind {
            Kind::Http => Object::new(bucket.clone(), &decode(path)?),
            _ => Object::new(bucket.clone(), path),
        }
    }
}

fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.split_at(text.bytes().position(|byte| !byte.is_ascii_alphanumeric())?);
    Some((scheme, rest.strip_prefix("://")?)).filter(|_| !scheme.is_empty())
}

/// The path of `file:/p`, `file:///p` or `file://localhost/p`.
fn file_url_path(text: &str) -> Option<&str> {
    let rest = text.get(5..).filter(|_| text[..5].eq_ignore_ascii_case("file:"))?;
    let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest);
    path.starts_with('/').then_some(path)
}

fn decode(path: &str) -> Result<String> {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8();
    Ok(decoded.map_err(|_| Error::Settings(format!("the URL path {path} is not UTF-8 once decoded")))?.into_owned())
}
