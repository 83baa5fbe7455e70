//! The pages that a port serves beside its routes: its OpenAPI description, and the console.
//!
//! They hold no data, so they need no credentials. The console asks for a token, and sends it to the usual routes.

use bytes::Bytes;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderValue, Method, Response};
use http_body_util::Full;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// One port's pages.
pub struct Site {
    openapi: &'static str,
    /// Tells the console where the lookup routes are, and which other views it has. Without it, there is no console.
    console: Option<&'static str>,
}

pub const LOOKUP: Site =
    Site { openapi: include_str!("../../openapi/lookup.yaml"), console: Some(r#"{"lookups":"v1","views":[]}"#) };

#[cfg(feature = "lake")]
pub const INGEST: Site = Site { openapi: include_str!("../../openapi/ingest.yaml"), console: None };

#[cfg(feature = "lake")]
pub const QUERY: Site = Site {
    openapi: include_str!("../../openapi/query.yaml"),
    console: Some(r#"{"lookups":"ui/v1","views":["sql","stream"]}"#),
};

impl Site {
    /// The page that a request asks for, if it is one of these.
    pub fn page(&self, head: &Parts) -> Option<Response<Full<Bytes>>> {
        let (content_type, text) = match (head.uri.path(), self.console) {
            _ if head.method != Method::GET => return None,
            ("/openapi.yaml", _) => ("application/yaml", self.openapi),
            ("/ui", Some(_)) => ("text/html; charset=utf-8", include_str!("index.html")),
            // The page's own addresses are relative to `/ui`.
            ("/ui/", Some(_)) => {
                return Response::builder().status(308).header(LOCATION, "../ui").body(Full::default()).ok();
            }
            ("/ui/console.css", Some(_)) => ("text/css; charset=utf-8", include_str!("console.css")),
            ("/ui/console.js", Some(_)) => (SCRIPT, include_str!("console.js")),
            ("/ui/show.js", Some(_)) => (SCRIPT, include_str!("show.js")),
            ("/ui/site.json", Some(settings)) => ("application/json", settings),
            _ => return None,
        };
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            (CACHE_CONTROL, "no-cache"),
        ];
        let mut response = Response::new(Full::from(text));
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Some(response)
    }
}
