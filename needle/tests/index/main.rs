//! The library through its public interface, on files that the tests write.

mod damage;
mod lake;
mod life_cycle;
mod queries;
mod random_files;
mod sources;
