//! The query port's paths.

use percent_encoding::percent_decode_str;

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Health,
    Ready,
    Metrics,
    Indexes,
    Index,
    IndexStatus,
    Templates,
    Template,
    Unknown,
}

impl Route {
    pub fn of(path: &str) -> Self {
        let segments: Vec<_> = path.strip_suffix('/').unwrap_or(path).split('/').skip(1).take(6).collect();
        match segments[..] {
            ["healthz"] => Route::Health,
            ["readyz"] => Route::Ready,
            ["metrics"] => Route::Metrics,
            ["api", "v1", "indexes"] => Route::Indexes,
            ["api", "v1", "indexes", _] => Route::Index,
            ["api", "v1", "indexes", _, "status"] => Route::IndexStatus,
            ["api", "v1", "index-templates"] => Route::Templates,
            ["api", "v1", "index-templates", _] => Route::Template,
            _ => Route::Unknown,
        }
    }

    /// The `route` label of metrics.
    pub fn label(self) -> &'static str {
        match self {
            Route::Health => "/healthz",
            Route::Ready => "/readyz",
            Route::Metrics => "/metrics",
            Route::Indexes => "/api/v1/indexes",
            Route::Index => "/api/v1/indexes/{id}",
            Route::IndexStatus => "/api/v1/indexes/{id}/status",
            Route::Templates => "/api/v1/index-templates",
            Route::Template => "/api/v1/index-templates/{id}",
            Route::Unknown => "other",
        }
    }

    /// The methods that it takes, as an `Allow` header lists them.
    pub fn methods(self) -> &'static str {
        match self {
            Route::Indexes => "GET, POST",
            Route::Index => "GET, PUT, DELETE",
            Route::Template => "PUT, DELETE",
            _ => "GET",
        }
    }

    /// Whether it is served without credentials.
    pub fn is_open(self) -> bool {
        matches!(self, Route::Health | Route::Ready | Route::Metrics)
    }
}

/// The `{id}` of a path that has one.
pub fn id(path: &str) -> String {
    percent_decode_str(path.split('/').nth(4).unwrap_or_default()).decode_utf8_lossy().into_owned()
}
