//! Tests of the whole product. Ignored ones need more than Rust, and their names say what:
//! `ort_` ONNX Runtime, `gpu_` a GPU, `conformance_` reference trajectories, `slow_` minutes, and `soak_`
//! longer still.

mod adaptation;
mod algorithm;
mod allocation;
mod answers;
mod bad_input;
mod blocks;
mod check;
mod commands;
mod data_files;
mod deploy;
mod doctor;
mod encoders;
mod engines;
mod faults;
mod kernels;
mod layers;
mod library;
mod live;
mod log_layouts;
mod log_samples;
mod log_sensors;
mod log_times;
mod logs;
mod more_statistics;
mod operators;
mod outputs;
mod own_model;
mod parsers;
mod posterior;
mod pusht;
mod quality;
mod regulation;
mod released;
mod replay;
mod report;
mod resizing;
mod rewrites;
mod rotation;
mod safe_path;
mod simulated_gpu;
mod smoke;
mod standings;
mod status;
mod strangers;
mod support;
mod tasks;
mod transformers;
mod worker;

#[global_allocator]
static ALLOCATOR: sbfm_runtime::allocator::TickAllocator = sbfm_runtime::allocator::TickAllocator;
