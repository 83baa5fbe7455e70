//! A store's failure as a message that says what to fix.
//!
//! A store's reply is never passed on whole: S3 repeats the request in it, session token included.

use std::io::{self, ErrorKind};

use object_store::Error as StoreError;

/// Whether `error` says that an object is missing, and not its whole bucket.
pub(super) fn is_missing(error: &StoreError) -> bool {
    matches!(error, StoreError::NotFound { .. })
        && !matches!(element(&error.to_string(), "Code"), Some("NoSuchBucket" | "ContainerNotFound"))
}

/// The HTTP status of the reply, which `object_store` gives only as text for some requests.
pub(super) fn status(error: &StoreError) -> Option<u16> {
    error.to_string().split_once("status code: ")?.1.get(..3)?.parse().ok()
}

pub(super) fn explain(error: &StoreError) -> io::Error {
    let text = error.to_string();
    let code = element(&text, "Code");
    let request = text.rsplit_once("Error performing ").map(|(_, rest)| rest);
    let url = request.and_then(|rest| url::Url::parse(rest.split(' ').nth(1)?).ok());
    let server = url.as_ref().map_or("the server".into(), |url| url.origin().ascii_serialization());
    let path = url.as_ref().map_or("", url::Url::path);
    let reply = status(error).map(|status| format!("{server} answered {status} {}", code.unwrap_or("")));
    let detail = reply.as_deref().map_or_else(|| format!("{server}: {}", root_cause(error)), |r| r.trim().to_owned());

    let (kind, advice) = match (code, status(error)) {
        _ if path.starts_with("/latest/") || path.starts_with("/computeMetadata/") => (
            ErrorKind::PermissionDenied,
            "no credentials are set and this machine has no role; set them in the environment (for S3, \
             AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket)",
        ),
        (Some("NoSuchBucket" | "ContainerNotFound" | "InvalidBucketName"), _) => {
            (ErrorKind::NotFound, "there is no such bucket; check its name and the endpoint")
        }
        (Some("InvalidAccessKeyId"), _) => (ErrorKind::PermissionDenied, "the credentials' access key id is unknown"),
        (Some("SignatureDoesNotMatch"), _) => (ErrorKind::PermissionDenied, "the credentials' secret key is wrong"),
        (Some("ExpiredToken" | "InvalidToken" | "InvalidTokenId" | "InvalidIdentityToken"), _) => {
            (ErrorKind::PermissionDenied, "the credentials' token has expired or is wrong; renew it")
        }
        (Some("RequestTimeTooSkewed"), _) => (ErrorKind::Other, "this machine's clock is wrong"),
        _ if code == Some("AuthorizationHeaderMalformed") || text.contains("redirect without LOCATION") => {
            (ErrorKind::Other, "the bucket is in another region; set AWS_REGION")
        }
        (_, Some(401 | 403)) => {
            (ErrorKind::PermissionDenied, "access is denied; check the credentials and what they may do")
        }
        (_, Some(405 | 501)) if text.contains("PROPFIND") => {
            (ErrorKind::Unsupported, "the server cannot list folders, which takes WebDAV; name a single file")
        }
        (_, Some(404)) => (ErrorKind::NotFound, "not found; check the name, the bucket and the endpoint"),
        (_, Some(429 | 500..)) => (ErrorKind::Other, "the store kept failing; try again later"),
        (_, Some(_)) => (ErrorKind::Other, "the request was refused; check the endpoint"),
        _ if text.contains("non-partial response") || matches!(error, StoreError::NotSupported { .. }) => {
            (ErrorKind::Unsupported, "the server ignores Range headers, which lookups need")
        }
        _ if matches!(error, StoreError::NotImplemented { .. }) => {
            (ErrorKind::Unsupported, "this store cannot hold an index; use a folder, s3://, gs:// or az://")
        }
        _ if request.is_some() => (ErrorKind::NotConnected, "cannot reach the endpoint; check its address"),
        _ => (ErrorKind::InvalidData, "the reply is cut short or is not an object store's; check the endpoint"),
    };
    io::Error::new(kind, format!("{advice} ({detail})"))
}

/// The text of the first XML element called `name`, if it is one plain word.
fn element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (word, _) = text.split_once(&format!("<{name}>"))?.1.split_once('<')?;
    (word.len() <= 64 && word.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some(word)
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string();
    cause.chars().take_while(|c| *c != '<' && !c.is_control()).take(300).collect()
}
