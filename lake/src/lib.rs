//! Iceberg tables as a source of files for the key index.
