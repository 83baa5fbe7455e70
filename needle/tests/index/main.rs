//! The library through its public interface, on files that the tests write.

mod batches;
mod damage;
mod lake;
mod life_cycle;
#[path = "../../src/store/mock.rs"]
mod mock;
mod queries;
mod random_files;
mod released;
mod sources;
mod writers;
