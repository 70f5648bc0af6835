//! The `cuda` engine: each stage is one captured CUDA graph, its copies to and from the host included.
//!
//! ONNX Runtime queues its kernels on our stream while we capture it, and is never called again. Its own
//! graph mode stays off: that one launches a graph, which a capturing stream forbids. A kernel that it
//! placed on the CPU cannot be captured, so [`crate::engine::verify`] runs the result on changing inputs.
#![allow(unsafe_code)]

use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::{CudaContext, CudaGraph, CudaStream, PinnedHostSlice, result, sys};
use ort::{
    ep::{CUDA, cuda::ConvAlgorithmSearch},
    memory::{AllocationDevice, AllocatorType, MemoryInfo, MemoryType},
    session::RunOptions,
};

use super::{environment, gpu, sessions::Sessions, text};
use crate::{
    engine::Engine,
    graph::{BufferId, Place, Program, Stage},
};

const DEVICE: i32 = 0;
/// The first run grows the arena, and the second lays out the memory pattern that later runs repeat.
const RUNS_BEFORE_CAPTURE: usize = 3;

/// Page-locked host memory. `cudarc`'s own accessors wait on an event each time, so keep the address.
struct Pinned {
    values: *mut [f32],
    _owner: PinnedHostSlice<f32>,
}

impl Pinned {
    fn zeroed(context: &Arc<CudaContext>, len: usize) -> Result<Self> {
        // SAFETY: the memory is zeroed before it is read. No flags: write-combined memory is slow to read.
        unsafe {
            let mut owner = context.alloc_pinned_with_flags::<f32>(len, 0)?;
            let start = owner.as_mut_ptr()?;
            start.write_bytes(0, len);
            Ok(Self { values: std::ptr::slice_from_raw_parts_mut(start, len), _owner: owner })
        }
    }
}

/// Fields drop in this order: the graphs, the memory that they use, then the stream.
pub struct Cuda {
    graphs: Vec<Option<CudaGraph>>,
    sessions: Sessions,
    /// The host's side of each input and output.
    host: Vec<Option<Pinned>>,
    stream: Arc<CudaStream>,
}

impl Cuda {
    pub fn new(program: &Program) -> Result<Self> {
        environment()?;
        gpu::require_usable()?;
        let context = CudaContext::new(DEVICE as usize)?;
        let stream = context.new_stream()?;
        let provider = CUDA::default()
            .with_device_id(DEVICE)
            .with_tf32(false)
            .with_conv_algorithm_search(ConvAlgorithmSearch::Heuristic);
        // SAFETY: `stream` is dropped after `sessions`, here and in `Self`.
        let provider = unsafe { provider.with_compute_stream(stream.cu_stream().cast()) };
        let memory =
            MemoryInfo::new(AllocationDevice::CUDA, DEVICE, AllocatorType::Device, MemoryType::Default);
        let mut options = RunOptions::new().map_err(text)?;
        // A run must not wait for a stream that is being captured.
        options.disable_device_sync().map_err(text)?;
        let sessions =
            Sessions::new(program, &[provider.build().error_on_failure()], memory.map_err(text)?, options)
                .context(
                    "ONNX Runtime must be a GPU build, with its CUDA and cuDNN libraries on LD_LIBRARY_PATH",
                )?;

        let host = program.buffers.iter().map(|buffer| {
            (buffer.place != Place::Resident).then(|| Pinned::zeroed(&context, buffer.count())).transpose()
        });
        let mut engine = Self { graphs: Vec::new(), sessions, host: host.collect::<Result<_>>()?, stream };
        for (index, buffer) in program.buffers.iter().enumerate() {
            let (address, stream) = (engine.device_address(BufferId(index)), engine.stream.cu_stream());
            // SAFETY: the tensor at `address` has this many f32.
            unsafe { result::memset_d8_async(address, 0, buffer.count() * size_of::<f32>(), stream)? };
        }
        for (index, stage) in program.stages.iter().enumerate() {
            let graph = (!stage.outputs.is_empty()).then(|| engine.capture(index, stage)).transpose();
            engine
                .graphs
                .push(graph.context("the graph cannot be captured; an operator may lack a CUDA kernel")?);
        }
        Ok(engine)
    }

    fn capture(&mut self, index: usize, stage: &Stage) -> Result<CudaGraph> {
        for _ in 0..RUNS_BEFORE_CAPTURE {
            self.enqueue(index, stage)?;
            self.stream.synchronize()?;
        }
        self.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let queued = self.enqueue(index, stage);
        // Even after an error, or the stream would stay unusable.
        let graph = self.stream.end_capture(sys::CUgraphInstantiate_flags(0));
        queued?;
        let graph = graph?.context("nothing was captured")?;
        graph.upload()?;
        self.stream.synchronize()?;
        Ok(graph)
    }

    /// Queues the stage's uploads, kernels and downloads, without waiting.
    fn enqueue(&mut self, index: usize, stage: &Stage) -> Result<()> {
        let stream = self.stream.cu_stream();
        for &(_, buffer) in &stage.inputs {
            if let Some(host) = &self.host[buffer.0] {
                // SAFETY: both sides have the buffer's length, and outlive the stream's work.
                unsafe { result::memcpy_htod_async(self.device_address(buffer), &*host.values, stream)? };
            }
        }
        self.sessions.run(index)?;
        for &(_, buffer) in &stage.outputs {
            if let Some(host) = &self.host[buffer.0] {
                // SAFETY: as above; nothing borrows the host's side until the stream has been waited for.
                unsafe { result::memcpy_dtoh_async(&mut *host.values, self.device_address(buffer), stream)? };
            }
        }
        Ok(())
    }

    fn device_address(&self, buffer: BufferId) -> sys::CUdeviceptr {
        self.sessions.tensors[buffer.0].data_ptr() as sys::CUdeviceptr
    }

    fn host_values(&self, buffer: BufferId) -> *mut [f32] {
        self.host[buffer.0].as_ref().expect("callers only touch inputs and outputs").values
    }
}

impl Engine for Cuda {
    fn input(&mut self, buffer: BufferId) -> &mut [f32] {
        // SAFETY: the memory is ours and initialised, and the GPU is idle whenever `run` is not borrowing us.
        unsafe { &mut *self.host_values(buffer) }
    }

    fn run(&mut self, stage: usize) -> Result<()> {
        if let Some(graph) = &self.graphs[stage] {
            graph.launch()?;
            self.stream.synchronize()?;
        }
        Ok(())
    }

    fn output(&self, buffer: BufferId) -> &[f32] {
        // SAFETY: as for `input`.
        unsafe { &*self.host_values(buffer) }
    }
}
