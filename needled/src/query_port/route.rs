//! The query port's paths, and what answers each.

use futures::future::BoxFuture;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::{Call, QueryError, QueryPort, Response, console, health, jaeger, jobs, manage, peers, sql, tasks};

/// The first that matches a path answers it.
static ROUTES: &[Path] = &[
    route("/healthz", "GET, HEAD", |port, call| Box::pin(health::alive(port, call))).open(),
    route("/readyz", "GET, HEAD", |port, call| Box::pin(health::ready(port, call))).open(),
    route("/metrics", "GET", |port, call| Box::pin(health::metrics(port, call))).open(),
    route("/api/v1/sql", "POST", |port, call| Box::pin(peers::anywhere(port, call))),
    route("/api/v1/sql/local", "POST", |port, call| Box::pin(sql::local(port, call))),
    route("/api/v1/sql/explain", "POST", |port, call| Box::pin(peers::explain(port, call))),
    route("/api/v1/sql/shard", "POST", |port, call| Box::pin(peers::shard(port, call))).for_peers_too(),
    route("/api/v1/sql/distributed", "POST", |port, call| Box::pin(peers::distributed(port, call))),
    route(peers::WORKER_PATH, "POST", |_, _| Box::pin(async { Err(QueryError::no_such_path()) })),
    route("/api/v1/jobs/{id}", "GET, DELETE", |port, call| Box::pin(jobs::job(port, call))),
    route("/api/v1/jobs/{id}/result", "GET", |port, call| Box::pin(jobs::result(port, call))),
    route("/debug/memory-pool", "GET", |port, call| Box::pin(sql::memory_pool(port, call))),
    route("/openapi.yaml", "GET", |port, call| Box::pin(console::page(port, call))).open(),
    route("/ui", "GET", |port, call| Box::pin(console::page(port, call))).open(),
    route("/ui/stream", "GET", |port, call| Box::pin(console::stream(port, call))),
    route("/ui/{file}", "GET", |port, call| Box::pin(console::page(port, call))).open(),
    route("/ui/v1/{route}", "GET", |port, call| Box::pin(console::lookup(port, call))),
    route("/api/v1/indexes", "GET, POST", |port, call| Box::pin(manage::indexes(port, call))),
    route("/api/v1/indexes/{id}", "GET, PUT, DELETE", |port, call| Box::pin(manage::index(port, call))),
    route("/api/v1/indexes/{id}/status", "GET", |port, call| Box::pin(manage::status(port, call))),
    route("/api/v1/index-templates", "GET", |port, call| Box::pin(manage::templates(port, call))),
    route("/api/v1/index-templates/{id}", "PUT, DELETE", |port, call| Box::pin(manage::template(port, call))),
    jaeger_route("/api/services", |port, call| Box::pin(jaeger::services(port, call))),
    jaeger_route("/api/services/{service}/operations", |port, call| Box::pin(jaeger::operations(port, call))),
    jaeger_route("/api/traces", |port, call| Box::pin(jaeger::traces(port, call))),
    jaeger_route("/api/traces/{id}", |port, call| Box::pin(jaeger::trace(port, call))),
    jaeger_route("/api/v1/jaeger/{index}/api/services", |port, call| Box::pin(jaeger::services(port, call))),
    jaeger_route("/api/v1/jaeger/{index}/api/services/{service}/operations", |port, call| {
        Box::pin(jaeger::operations(port, call))
    }),
    jaeger_route("/api/v1/jaeger/{index}/api/traces", |port, call| Box::pin(jaeger::traces(port, call))),
    jaeger_route("/api/v1/jaeger/{index}/api/traces/{id}", |port, call| Box::pin(jaeger::trace(port, call))),
    route("/api/v1/delete-tasks", "GET, POST", |port, call| Box::pin(tasks::tasks(port, call))),
    route("/api/v1/delete-tasks/{id}", "GET", |port, call| Box::pin(tasks::task(port, call))),
];

/// Stands for every other path. It takes no method.
static UNKNOWN: Path = route("other", "", |_, _| Box::pin(async { Err(QueryError::no_such_path()) }));

/// What a request's path names.
pub type Route = &'static Path;

type Answer = for<'a> fn(&'a QueryPort, Call) -> BoxFuture<'a, Result<Response, QueryError>>;

pub struct Path {
    /// The path, with `{name}` for a segment that varies. It is also the `route` label of metrics.
    pub pattern: &'static str,
    /// The methods that it takes, as an `Allow` header lists them.
    pub methods: &'static str,
    /// Whether it is served without credentials.
    pub is_open: bool,
    /// Whether it also takes `--peer-token`.
    pub takes_peers: bool,
    pub answer: Answer,
    /// Adds to the body of each of its errors.
    pub errors: fn(&mut Map<String, Value>),
}

const fn route(pattern: &'static str, methods: &'static str, answer: Answer) -> Path {
    Path { pattern, methods, is_open: false, takes_peers: false, answer, errors: |_| {} }
}

const fn jaeger_route(pattern: &'static str, answer: Answer) -> Path {
    Path { errors: jaeger::shape, ..route(pattern, "GET", answer) }
}

impl Path {
    const fn open(self) -> Self {
        Path { is_open: true, ..self }
    }

    const fn for_peers_too(self) -> Self {
        Path { takes_peers: true, ..self }
    }

    pub fn of(path: &str) -> Route {
        let path = path.strip_suffix('/').unwrap_or(path);
        ROUTES.iter().find(|route| route.matches(path)).unwrap_or(&UNKNOWN)
    }

    pub fn is_known(&self) -> bool {
        !self.methods.is_empty()
    }

    /// The segment of `path` that stands where the pattern has `{name}`, or nothing.
    pub fn param(&self, path: &str, name: &str) -> String {
        let mut segments = self.pattern.split('/').zip(path.split('/'));
        let found = segments.find(|(wanted, _)| wanted.starts_with('{') && wanted.trim_matches(['{', '}']) == name);
        percent_decode_str(found.unwrap_or_default().1).decode_utf8_lossy().into_owned()
    }

    fn matches(&self, path: &str) -> bool {
        let mut given = path.split('/');
        let fits = |wanted: &str| given.next().is_some_and(|given| given == wanted || wanted.starts_with('{'));
        self.pattern.split('/').all(fits) && given.next().is_none()
    }
}
