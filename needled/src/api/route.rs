//! The lookup port's paths.

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Guarded(Guarded),
    Open(Open),
}

/// A route that is answered only once the caller's credentials have passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guarded {
    Query,
    Batch,
    Explain,
    Stats,
    Indexes,
    DebugMetrics,
}

/// A route that anyone may ask, so its answer must show nothing of an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Health,
    Ready,
    Metrics,
    /// The console's pages, and every unknown path.
    Other,
}

impl Route {
    /// Every route with its path, which is also the `route` label of metrics.
    pub const ALL: [(Route, &str); 10] = [
        (Route::Guarded(Guarded::Query), "/v1/query"),
        (Route::Guarded(Guarded::Batch), "/v1/batch"),
        (Route::Guarded(Guarded::Explain), "/v1/explain"),
        (Route::Guarded(Guarded::Stats), "/v1/stats"),
        (Route::Guarded(Guarded::Indexes), "/v1/indexes"),
        (Route::Guarded(Guarded::DebugMetrics), "/debug/metrics"),
        (Route::Open(Open::Health), "/health"),
        (Route::Open(Open::Ready), "/ready"),
        (Route::Open(Open::Metrics), "/metrics"),
        (Route::Open(Open::Other), "other"),
    ];

    pub fn of(path: &str) -> Self {
        Self::ALL.iter().find(|(_, known)| *known == path).map_or(Route::Open(Open::Other), |(route, _)| *route)
    }

    /// Its place in [`Self::ALL`].
    pub fn number(self) -> usize {
        Self::ALL.iter().position(|(route, _)| *route == self).expect("routes come from the list")
    }

    pub fn label(self) -> &'static str {
        Self::ALL[self.number()].1
    }

    /// The one method that it takes.
    pub fn method(self) -> &'static str {
        if self == Route::Guarded(Guarded::Batch) { "POST" } else { "GET" }
    }
}
