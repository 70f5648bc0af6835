use std::ptr::{null, null_mut};

use super::page;
use crate::{codec::*, codes::*, frame::SbfmFrame, memory::SbfmBytes};

pub fn encode(frame: &SbfmFrame) -> Result<Vec<u8>> {
    let mut out = [0xEE; 512];
    // SAFETY: the length is the array's.
    let len = unsafe { sbfm_encode(Some(frame), out.as_mut_ptr(), out.len()) };
    usize::try_from(len).map(|len| out[..len].to_vec()).map_err(|_| len)
}

/// What each call returns, and the frames encoded again.
fn deframe(stream: &[u8], piece_bytes: usize, capacity: usize) -> Vec<(i32, Vec<u8>)> {
    let (mut buffer, mut frame, mut found) = (vec![0; capacity], SbfmFrame::default(), Vec::new());
    let mut deframer = SbfmDeframer { buffer: buffer.as_mut_ptr(), capacity, held: 0 };
    for mut input in stream.chunks(piece_bytes).map(SbfmBytes::of) {
        loop {
            // SAFETY: all three outlast the call.
            let kind = unsafe { sbfm_deframe(Some(&mut deframer), Some(&mut input), &mut frame) };
            if kind == 0 {
                break;
            }
            found.push((kind, if kind > 0 { encode(&frame).unwrap() } else { Vec::new() }));
        }
    }
    found
}

#[test]
fn the_documented_frames_are_read_from_pieces_of_any_size_and_written_again() {
    let examples = page::blocks("## Examples");
    let expected: Vec<_> =
        (SBFM_HELLO..=SBFM_ALARM).chain([SBFM_ACCEPT]).map(i32::from).zip(examples.clone()).collect();
    for piece_bytes in [1, 7, 1000] {
        assert_eq!(deframe(&examples.join(&0), piece_bytes, 256), expected);
    }
}

#[test]
fn the_documented_frames_have_their_documented_fields() {
    let mut examples = page::blocks("## Examples");
    let frames: Vec<_> = (examples.iter_mut())
        .map(|bytes| {
            let mut frame = SbfmFrame::default();
            // SAFETY: the length is the vector's, less its zero.
            unsafe { sbfm_decode(bytes.as_mut_ptr(), bytes.len() - 1, &mut frame) };
            frame
        })
        .collect();
    let [_, accept, refuse, _, _, answers, _, safe, _, _, alarm, more] = &frames[..] else { panic!() };
    assert_eq!((alarm.body.len, accept.more_statistics.len, more.more_statistics.len), (10, 0, 10));
    let layout = accept.layout;
    assert_eq!((accept.nonce, accept.period_us, accept.bundle_hash), (0x0403_0201, 100, [0xAB; 32]));
    assert_eq!(
        (layout.latency_ticks, layout.lead_count, layout.leads[0], layout.statistics),
        (10, 1, 10, 15)
    );
    assert_eq!((layout.observation_encoding, layout.answer_encoding), (SBFM_F32, SBFM_F16));
    assert_eq!((refuse.code, safe.code), (SBFM_REFUSAL_NOT_ARMED, 2));
    assert_eq!((answers.sequence, answers.episode, answers.tick), (9, 3, 258));
    let (mut values, mut again) = ([0.0; 4], [0; 8]);
    // SAFETY: the frames point into `examples`, and the lengths are the arrays'.
    unsafe {
        assert_eq!(accept.forecast_channels.text(), Ok("intensity\tnominal\n"));
        assert_eq!(sbfm_read_values(SBFM_F16, answers.body.data.add(1), 8, values.as_mut_ptr(), 4), 4);
        assert_eq!(sbfm_write_values(SBFM_F16, values.as_ptr(), 4, again.as_mut_ptr(), 8), 8);
        assert_eq!(answers.body.bytes().unwrap()[1..], again);
    }
    assert_eq!(values, [1.0, 0.25, 0.875, 2.5]);
}

#[test]
fn a_bad_frame_has_its_reason_and_costs_only_itself() {
    let examples = page::blocks("## Examples");
    let mut flipped = examples[3].clone();
    flipped[2] ^= 0x10;
    let found = deframe(&[&examples[0][..], &flipped, &[9, 1, 0], &examples[8]].concat(), 5, 32);
    let kinds: Vec<_> = found.iter().map(|(kind, _)| *kind).collect();
    assert_eq!(kinds, [SBFM_ERROR_TOO_LONG, SBFM_ERROR_CHECKSUM, SBFM_ERROR_COBS, SBFM_BYE.into()]);
}

#[test]
fn wrong_arguments_are_refused() {
    let frame = |kind| SbfmFrame { kind, ..SbfmFrame::default() };
    let mut too_many_leads = frame(SBFM_ACCEPT);
    too_many_leads.layout.lead_count = 513;
    let cases = [
        (frame(0), SBFM_ERROR_KIND),
        (too_many_leads, SBFM_ERROR_ARGUMENT),
        (SbfmFrame { code: 8, ..frame(SBFM_SAFE) }, SBFM_ERROR_ARGUMENT),
        (SbfmFrame { body: SbfmBytes::of(&[0xFF]), ..frame(SBFM_REFUSE) }, SBFM_ERROR_ARGUMENT),
        (SbfmFrame { body: SbfmBytes { data: null(), len: 4 }, ..frame(SBFM_ANSWERS) }, SBFM_ERROR_ARGUMENT),
        (SbfmFrame { body: SbfmBytes::of(&[1; 512]), ..frame(SBFM_ANSWERS) }, SBFM_ERROR_TOO_LONG),
    ];
    cases.iter().for_each(|(frame, error)| assert_eq!(encode(frame), Err(*error)));
    let (mut values, mut bytes) = ([0.0; 2], [0; 8]);
    // SAFETY: no length is past its array's.
    unsafe {
        assert_eq!(sbfm_encode(None, bytes.as_mut_ptr(), 8), SBFM_ERROR_ARGUMENT);
        assert_eq!(sbfm_decode(null_mut(), 4, &mut frame(0)), SBFM_ERROR_ARGUMENT);
        assert_eq!(sbfm_write_values(2, values.as_ptr(), 2, bytes.as_mut_ptr(), 8), SBFM_ERROR_ARGUMENT);
        assert_eq!(
            sbfm_write_values(SBFM_F32, values.as_ptr(), 2, bytes.as_mut_ptr(), 7),
            SBFM_ERROR_TOO_LONG
        );
        assert_eq!(
            sbfm_read_values(SBFM_F16, bytes.as_ptr(), 8, values.as_mut_ptr(), 2),
            SBFM_ERROR_TOO_LONG
        );
        assert_eq!(
            sbfm_read_values(SBFM_F16, bytes.as_ptr(), 3, values.as_mut_ptr(), 2),
            SBFM_ERROR_MALFORMED
        );
    }
    assert_eq!([sbfm_wire_bytes(4), sbfm_wire_bytes(usize::MAX)], [18, SBFM_ERROR_TOO_LONG]);
}
