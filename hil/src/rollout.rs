//! Runs a plant's episodes in lockstep, with no link and no clock.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use ndarray::Array2;
use sbfm_runtime::limits;

use crate::{evaluate::Model, plant::Plant};

/// Who chooses the actions.
pub enum Driver<'a> {
    /// The plant's own regulator.
    Own,
    Expert,
    Model(&'a mut Model),
}

/// One episode of at most `ticks`. `each` sees the plant, each sample, and the action that answers it,
/// which takes effect `latency_ticks` later.
pub fn roll_out(
    plant: &mut dyn Plant,
    driver: &mut Driver,
    Episode { number, ticks, latency_ticks }: Episode,
    mut each: impl FnMut(&mut dyn Plant, &[f32], &[f32]) -> Result<()>,
) -> Result<()> {
    ensure!(!matches!(driver, Driver::Expert) || plant.expert_steps() > 0, "this plant has no expert");
    let (mut sample, width) = (vec![0.0; plant.sample_len()], plant.actions().len());
    let (mut waiting, mut applied) = (VecDeque::<(u64, Vec<f32>)>::new(), None);
    plant.begin(number);
    if let Driver::Model(model) = driver {
        model.begin_episode(number)?;
    }
    for tick in 0..ticks {
        applied = waiting.pop_front_if(|(due, _)| *due <= tick.into()).map(|(_, action)| action).or(applied);
        plant.step(applied.as_deref(), &mut sample);
        let action = match driver {
            Driver::Own => None,
            Driver::Expert => {
                let step = usize::from(latency_ticks).min(plant.expert_steps()) - 1;
                Some(plant.expert_plan()[step * width..][..width].to_vec())
            }
            Driver::Model(model) => model.act(tick, &sample)?,
        };
        let shown = action.clone().unwrap_or_else(|| plant.own_action().to_vec());
        each(plant, &sample, &shown)?;
        waiting.extend(action.map(|action| (u64::from(tick) + u64::from(latency_ticks), action)));
        if plant.has_ended() {
            break;
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Episode {
    pub number: u32,
    pub ticks: u32,
    pub latency_ticks: u16,
}

/// One episode under the plant's own regulator, as [ticks, O].
pub fn simulate(plant: &mut dyn Plant, number: u32, ticks: u32) -> Result<Array2<f32>> {
    let width = plant.sample_len();
    let mut values = Vec::with_capacity(limits::tensor_len(&[ticks as usize, width])?);
    roll_out(plant, &mut Driver::Own, Episode { number, ticks, latency_ticks: 1 }, |_, sample, _| {
        values.extend_from_slice(sample);
        Ok(())
    })?;
    Ok(Array2::from_shape_vec([values.len() / width, width], values)?)
}
