//! Rows times constant weights, on tract's kernels, with everything packed or sized at load.
#![allow(unsafe_code)]

use anyhow::{Context, Result};
use tract_linalg::{
    MmmDispatch,
    mmm::{AsInputValue, EagerPackedInput, FusedSpec, MMMInputValue, MatMatMul, Query, ScratchSpace},
    pack::PackedFormat,
};
use tract_onnx::tract_core::internal::{DatumType, Tensor, TensorView, TensorViewMut};

use super::view::View;

/// Weights [K, M], packed for the kernel that suits them and a number of rows.
pub struct Weights {
    kernel: Box<dyn MatMatMul>,
    packing: usize,
    packed: Box<dyn MMMInputValue>,
}

impl Weights {
    pub fn pack(weights: &Tensor, rows: usize) -> Result<Self> {
        let (depth, columns) = (weights.shape()[0], weights.shape()[1]);
        let query = Query {
            allow_extractor: false,
            ..Query::plain(DatumType::F32, Some(columns), Some(depth), Some(rows))
        };
        let (kernel, packing, _) =
            MmmDispatch::native().pick(&query).context("tract has no f32 kernel here")?;
        let packed = kernel.packings()[packing].0.prepare_one(weights, 0, 1)?;
        Ok(Self { kernel, packing, packed })
    }
}

pub struct MatMul {
    weights: Weights,
    row_format: PackedFormat,
    rows: EagerPackedInput,
    scratch: Box<dyn ScratchSpace>,
}

impl MatMul {
    pub fn new(weights: Weights, rows: usize) -> Result<Self> {
        let row_format = weights.kernel.packings()[weights.packing].1.downcast_ref::<PackedFormat>();
        let row_format = row_format.context("tract's kernel wants an unknown packing")?.clone();
        let rows = row_format.new_packed_buffer(weights.packed.k(), rows)?;
        // SAFETY: it only boxes an empty scratch space.
        let scratch = unsafe { weights.kernel.allocate_scratch_space() };
        Ok(Self { weights, row_format, rows, scratch })
    }

    /// `input` is [rows, K], and `output` is dense.
    pub fn run(&mut self, input: &View, output: &View, memory: &mut [f32]) -> Result<()> {
        let strides = [input.strides[0] as isize, input.strides[1] as isize];
        let bytes = bytemuck::cast_slice(&memory[input.offset..]);
        let rows = TensorView::from_pod_bytes(DatumType::F32, bytes, &input.shape, &strides)?;
        self.row_format.repack_tensor_view(&mut self.rows, &rows, 1, 0)?;

        let Weights { kernel, packing, packed } = &self.weights;
        let (rows, columns) = (self.rows.mn, packed.mn());
        let bytes = bytemuck::cast_slice_mut(&mut memory[output.offset..][..rows * columns]);
        let (shape, strides) = ([rows, columns], [columns as isize, 1]);
        let mut out = TensorViewMut::from_pod_bytes(DatumType::F32, bytes, &shape, &strides)?;
        let (a, b) = (AsInputValue::Borrowed(&**packed), AsInputValue::Borrowed(&self.rows));
        // SAFETY: both operands are packed in this kernel's formats for these sizes, the scratch space
        // is its own, and the store covers `out`, which was just cut to rows × columns.
        unsafe {
            let store = FusedSpec::Store(kernel.c_view(Some(1), Some(0)).wrap(&mut out));
            let product = [FusedSpec::AddMatMul { a, b, packing: *packing }, store];
            kernel.run_with_scratch_space(columns, rows, &mut *self.scratch, &product)
        }
    }
}
