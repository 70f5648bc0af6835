pub mod binary;
pub mod bundles;
pub mod cuda;
pub mod onnx;
