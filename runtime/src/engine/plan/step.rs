//! One kernel call of the plan.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use anyhow::Result;
use tract_linalg::element_wise::ElementWise;

use super::{
    layers::LayerKernel, matmul::MatMul, reduce::Reduce, small_matmul::SmallMatMul, stock::Stock, sum::Sum,
    view::View,
};

pub enum Kernel {
    Sum(Sum),
    MatMul(Rc<RefCell<MatMul>>),
    SmallMatMul(Arc<SmallMatMul>),
    Reduce(Reduce),
    /// The next five work in place, on a dense output. This one also reads a dense input.
    Combine(fn(&mut [f32], &[f32])),
    Apply(fn(&mut [f32])),
    Clamp(f32, f32),
    Map(Box<dyn ElementWise<f32>>),
    /// As `Map`, for a function whose kernel would turn a NaN into a number.
    MapAroundNan(Box<dyn ElementWise<f32>>),
    Layer(Box<dyn LayerKernel>),
    Stock(Rc<RefCell<Stock>>),
}

pub struct Step {
    pub kernel: Kernel,
    pub inputs: Vec<View>,
    pub outputs: Vec<View>,
}

impl Step {
    pub fn run(&mut self, memory: &mut [f32]) -> Result<()> {
        let output = &self.outputs[0];
        match &mut self.kernel {
            Kernel::Sum(sum) => sum.run(memory),
            Kernel::MatMul(matmul) => matmul.borrow_mut().run(&self.inputs[0], output, memory)?,
            Kernel::SmallMatMul(matmul) => matmul.run(&self.inputs[0], output, memory),
            Kernel::Reduce(reduce) => {
                let [input, output] = memory.get_disjoint_mut([self.inputs[0].span(), output.span()])?;
                reduce.run(input, output);
            }
            Kernel::Combine(function) => {
                let [input, output] = memory.get_disjoint_mut([self.inputs[0].span(), output.span()])?;
                function(output, input);
            }
            Kernel::Apply(function) => function(&mut memory[output.span()]),
            &mut Kernel::Clamp(low, high) => {
                // Comparisons let a NaN through, for the health check to find; `f32::max` would hide it.
                for value in &mut memory[output.span()] {
                    let raised = if *value < low { low } else { *value };
                    *value = if raised > high { high } else { raised };
                }
            }
            Kernel::Map(function) => function.run(&mut memory[output.span()])?,
            Kernel::MapAroundNan(function) => {
                let values = &mut memory[output.span()];
                if values.iter().fold(false, |any, value| any | value.is_nan()) {
                    values.split_mut(|value| value.is_nan()).try_for_each(|numbers| function.run(numbers))?;
                } else {
                    function.run(values)?;
                }
            }
            Kernel::Layer(layer) => layer.run(&self.inputs, &self.outputs, memory),
            Kernel::Stock(stock) => stock.borrow_mut().run(&self.inputs, &self.outputs, memory)?,
        }
        Ok(())
    }

    /// Tells the kernel that the views have their final offsets.
    pub fn locate(&mut self) {
        if let Kernel::Sum(sum) = &mut self.kernel {
            sum.locate(&self.inputs, &self.outputs[0]);
        }
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.inputs.iter_mut().chain(&mut self.outputs)
    }
}
