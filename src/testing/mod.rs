//! Code that unit tests, fuzz targets and benchmarks share. None of it is in the binary.

#[cfg(any(test, fuzzing))]
pub mod openapi;
#[cfg(any(test, fuzzing))]
pub mod properties;
#[cfg(any(test, fuzzing))]
pub mod protocols;
#[cfg(any(test, feature = "workloads"))]
pub mod samples;
#[cfg(test)]
pub mod seeds;
#[cfg(feature = "workloads")]
pub mod workloads;
