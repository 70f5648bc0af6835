//! Reads a long text in parts, on every core.

use std::{sync::mpsc::sync_channel, thread};

use anyhow::Result;

use super::body::Body;

/// A part's columns stay in the processor's cache until they are added to the table.
const PART_BYTES: usize = 1 << 19;
/// More threads than this would wait for the one that adds the parts.
const MAX_THREADS: usize = 8;

/// Fills an empty `body` as [`Body::read`] would, whatever the number of cores.
pub fn read(body: &mut Body, text: &str, first_number: u64) -> Result<()> {
    let (mut starts, empty) = (vec![0], body.clone());
    while let Some(from) = Some(starts[starts.len() - 1] + PART_BYTES).filter(|&from| from < text.len()) {
        let Some(to_end) = text.as_bytes()[from..].iter().position(|&byte| byte == b'\n') else { break };
        starts.push(from + to_end + 1);
    }
    if starts.len() == 1 {
        return body.read(text, first_number).map(drop);
    }
    let part = |at: usize| &text[starts[at]..starts.get(at + 1).copied().unwrap_or(text.len())];
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    thread::scope(|scope| {
        let start_reader = |first: usize| {
            let ((sender, receiver), empty) = (sync_channel(2), &empty);
            let mut parts = (first..starts.len()).step_by(threads).map(part);
            scope.spawn(move || parts.try_for_each(|text| sender.send(read_alone(empty.clone(), text)).ok()));
            receiver
        };
        let (readers, mut number): (Vec<_>, _) = ((0..threads).map(start_reader).collect(), first_number);
        for at in 0..starts.len() {
            // The rest is read in one piece after a part that fails, for an error with the true number of its line,
            // and after one that ends within a cell.
            let Some((later, lines)) = readers[at % threads].recv()? else {
                return body.read(&text[starts[at]..], number).map(drop);
            };
            if !body.absorb(later, number) && !body.read(part(at), number)? {
                break;
            }
            number += lines;
        }
        Ok(())
    })
}

/// Gives a part's rows and its count of lines, unless it has a fault, ends the table or ends within a quote.
fn read_alone<'a>(mut body: Body<'a>, text: &str) -> Option<(Body<'a>, u64)> {
    let is_whole = body.read(text, 0).ok()? && !body.ends_in_quote;
    is_whole.then(|| (body, memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64))
}
