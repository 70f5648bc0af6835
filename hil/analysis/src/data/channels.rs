//! Chooses a file's channels among its signals, and gives them names that a bundle can have.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use sbfm_hil::forecaster::with_lead;

use super::{
    Request,
    names::{Finder, plain, split_lead, split_unit},
};

#[derive(Clone, Debug, PartialEq)]
pub struct ChannelSource {
    pub name: String,
    pub unit: String,
    /// Its place among the file's signals.
    pub signal: usize,
    /// The channel has on each tick what its signal has this many ticks later.
    pub lead: i32,
}

pub fn no_such(name: &str, names: &[String]) -> String {
    format!("it has no `{name}`, only {:.400}", format!("{names:?}"))
}

/// `is_usual` says whether a signal is a channel when none is asked for.
pub fn choose(
    names: &[String],
    request: &Request,
    is_usual: impl Fn(usize) -> bool,
) -> Result<Vec<ChannelSource>> {
    let finder = Finder::new(names);
    let asked = request.wanted().map(|channel| {
        let (signal, lead) =
            finder.locate(channel)?.with_context(|| no_such(split_lead(channel).0, names))?;
        Ok((if lead == 0 { channel } else { split_lead(channel).0 }, signal, lead))
    });
    let asked: Vec<_> = asked.collect::<Result<_>>()?;
    let taken: HashSet<_> = asked.iter().map(|&(_, signal, lead)| (signal, lead)).collect();
    let usual = (0..names.len())
        .filter(|&signal| request.channels.is_empty() && is_usual(signal) && !taken.contains(&(signal, 0)))
        .map(|signal| (&*names[signal], signal, 0));
    let channels = label(usual.chain(asked.iter().copied()).collect(), names)?;
    ensure!(!channels.is_empty(), "it has no column of samples, only {:.400}", format!("{names:?}"));
    Ok(channels)
}

/// Gives each (name, signal, lead) a name that a bundle can have, and its signal's unit.
fn label<'a>(chosen: Vec<(&'a str, usize, i32)>, names: &[String]) -> Result<Vec<ChannelSource>> {
    // In `p (in) [bar]`, only the last brackets are the unit.
    let bare = |name: &'a str, signal: usize| match name != names[signal]
        && plain(name) == plain(split_unit(&names[signal]).0)
    {
        true => name.trim(),
        false => split_unit(name).0,
    };
    let mut uses = HashMap::<_, usize>::new();
    chosen.iter().for_each(|&(name, signal, lead)| *uses.entry((bare(name, signal), lead)).or_default() += 1);
    let mut namesakes = HashMap::<_, usize>::new();
    names.iter().for_each(|name| *namesakes.entry(split_unit(name).0).or_default() += 1);
    let tidy =
        |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ").replace(char::is_control, "");
    let (mut seen, mut sources) = (HashSet::new(), HashSet::new());
    let source = |&(name, signal, lead): &(&'a str, usize, i32)| {
        // The brackets of `pressure (inlet)` and `pressure (outlet)` tell them apart, and are no units.
        let (bare, (header, unit)) = (bare(name, signal), split_unit(&names[signal]));
        let (name, unit) = match uses[&(bare, lead)].max(namesakes[header]) {
            1 => (bare, unit),
            _ => (name, ""),
        };
        let name = with_lead(&tidy(name).replace('[', "(").replace(']', ")"), lead);
        ensure!(seen.insert(name.clone()), "`{name}` is there 2 times; rename one, or ask for it once");
        ensure!(sources.insert((signal, lead)), "the column `{header}` is asked for twice; give it one role");
        Ok(ChannelSource { name, unit: tidy(unit), signal, lead })
    };
    chosen.iter().map(source).collect()
}
