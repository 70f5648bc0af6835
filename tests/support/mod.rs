pub mod binary;
pub mod bundles;
pub mod onnx;
