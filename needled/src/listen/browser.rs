//! Keeps web pages away from a port that asks for no credentials. A page has none, so other ports are safe already.
//!
//! A page has two ways in. It can post to any address without reading the answer, which shows in `Origin`. And it can
//! point its own DNS name at this machine and then read whatever it likes, which shows in `Host`.

use std::net::IpAddr;

use http::header::{ACCEPT_LANGUAGE, HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderName};

use super::Denial;

static FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
static FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");

/// Which web pages a port without credentials answers.
#[derive(Clone, Copy)]
pub struct PageGuard {
    /// With `--insecure` the port has names that it cannot know.
    pub(super) any_host: bool,
}

impl PageGuard {
    /// Refuses a browser that came by a name which someone else may control.
    pub fn check_host(self, head: &Parts) -> Result<(), Denial> {
        if self.any_host || !is_browser(&head.headers) || local_host(head).is_some() {
            return Ok(());
        }
        Err(Denial::Forbidden(
            "a browser must address this port as localhost or by IP address; give it a token to use another name",
        ))
    }

    /// Also refuses what a page sends, unless the page is this port's own.
    #[cfg(feature = "lake")]
    pub fn check_origin(self, head: &Parts) -> Result<(), Denial> {
        let is_own = |origin: &http::HeaderValue| {
            let page = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            page.zip(local_host(head)).is_some_and(|((_, page), host)| host == page)
        };
        if !head.headers.get(ORIGIN).is_none_or(is_own) {
            return Err(Denial::Forbidden(
                "a request with another site's Origin may come from any web page; give this port a token to take it",
            ));
        }
        self.check_host(head)
    }
}

/// Goes by headers that a page cannot remove.
///
/// Over plain HTTP a browser sends no `Sec-Fetch-*` to a name such as a rebinding page's, and no `Origin` with a GET,
/// which leaves `Accept-Language`. Node.js sends that too, but with a lone `Sec-Fetch-Mode`, which no page can add.
fn is_browser(headers: &HeaderMap) -> bool {
    headers.contains_key(ORIGIN)
        || headers.contains_key(&FETCH_SITE)
        || (headers.contains_key(ACCEPT_LANGUAGE) && !headers.contains_key(&FETCH_MODE))
}

/// The request's host and port, if no DNS server had a say in where that is.
fn local_host(head: &Parts) -> Option<Authority> {
    let host = head.uri.authority().cloned().or_else(|| head.headers.get(HOST)?.as_bytes().try_into().ok())?;
    let name = host.host().trim_matches(['[', ']']);
    (name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()).then_some(host)
}

#[cfg(all(test, feature = "lake"))]
mod tests {
    use super::*;

    /// Whether it may read, and whether it may write.
    fn passes(any_host: bool, host: &str, headers: &[(&str, &str)]) -> [bool; 2] {
        let request = http::Request::builder().header(HOST, host);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (guard, head) = (PageGuard { any_host }, request.body(()).unwrap().into_parts().0);
        [guard.check_host(&head).is_ok(), guard.check_origin(&head).is_ok()]
    }

    #[test]
    fn only_a_browser_is_held_to_local_names_and_to_the_ports_own_pages() {
        let language = ("accept-language", "en");
        let cases: [(&str, &[(&str, &str)], _); 12] = [
            ("needle.example", &[], [true, true]),
            ("needle.example", &[("accept-language", "*"), ("sec-fetch-mode", "cors")], [true, true]),
            ("page.example:1", &[language], [false, false]),
            ("page.example:1", &[("accept-language", "")], [false, false]),
            ("page.example:1", &[("sec-fetch-site", "same-origin"), ("sec-fetch-mode", "cors")], [false, false]),
            ("page.example:1", &[("origin", "http://page.example:1")], [false, false]),
            ("localhost.page.example", &[language], [false, false]),
            ("127.0.0.1.page.example", &[language], [false, false]),
            ("LocalHost:1", &[language, ("origin", "http://localhost:1")], [true, true]),
            ("[::1]:1", &[language, ("origin", "http://[::1]:1")], [true, true]),
            ("127.0.0.1:1", &[("origin", "http://127.0.0.1:2")], [true, false]),
            ("127.0.0.1:1", &[("origin", "null")], [true, false]),
        ];
        for (host, headers, expected) in cases {
            assert_eq!(passes(false, host, headers), expected, "{host} {headers:?}");
        }
        assert_eq!(passes(true, "needle.example", &[language]), [true, true]);
        assert_eq!(passes(true, "page.example", &[("origin", "http://page.example")]), [true, false]);
    }
}
