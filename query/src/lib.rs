//! SQL, batch jobs and Jaeger reads over the lake.
//!
//! An [`Engine`] holds what all queries of a process share: threads, memory, the admission budget and the result
//! cache. It runs each in a [`Session`], which sees one tenant's tables, each at one moment, until its deadline.

mod admission;
mod audit;
mod cache;
pub mod distributed;
mod engine;
mod error;
pub mod functions;
mod guard;
mod hits;
pub mod jaeger;
mod jobs;
mod memory;
mod mend;
mod meters;
pub mod pins;
mod placement;
mod pool;
pub mod predicate;
mod request;
pub mod scan;
mod session;
mod settings;
mod sql;
mod state;
mod statement;
mod stop;
mod threads;

pub use admission::Share;
pub use audit::Audit;
pub use cache::CacheKey;
pub use engine::{Engine, Work};
pub use error::{Error, ErrorKind, Result};
pub use guard::interruptible;
pub use hits::query_hits;
pub use jobs::{JobTimers, Jobs};
pub use memory::PoolReport;
pub use meters::Breaker;
pub use placement::Placement;
pub use request::{Format, Limits, LimitsAsked, Priority, Request, RowFormat};
pub use session::Session;
pub use settings::{Settings, total_memory};
pub use sql::{Call, Finished, Records, Reply, ReplyBody};
use state::standalone_state;
use statement::{Statement, parse_expression};
pub use stop::Stop;
