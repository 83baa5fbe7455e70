//! The lookup port's paths.

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Query,
    Batch,
    Explain,
    Stats,
    Indexes,
    Health,
    Ready,
    Metrics,
    DebugMetrics,
    Unknown,
}

impl Route {
    /// In the order of declaration.
    pub const ALL: [Route; 10] = [
        Route::Query,
        Route::Batch,
        Route::Explain,
        Route::Stats,
        Route::Indexes,
        Route::Health,
        Route::Ready,
        Route::Metrics,
        Route::DebugMetrics,
        Route::Unknown,
    ];

    pub fn of(path: &str) -> Self {
        Self::ALL.into_iter().find(|route| route.label() == path).unwrap_or(Route::Unknown)
    }

    /// The path, which is also the `route` label of metrics.
    pub fn label(self) -> &'static str {
        match self {
            Route::Query => "/v1/query",
            Route::Batch => "/v1/batch",
            Route::Explain => "/v1/explain",
            Route::Stats => "/v1/stats",
            Route::Indexes => "/v1/indexes",
            Route::Health => "/health",
            Route::Ready => "/ready",
            Route::Metrics => "/metrics",
            Route::DebugMetrics => "/debug/metrics",
            Route::Unknown => "other",
        }
    }

    /// The one method that it takes.
    pub fn method(self) -> &'static str {
        if self == Route::Batch { "POST" } else { "GET" }
    }
}
