//! The literal bytes are read from `docs/reference/wire.md`, and were worked out apart from this crate.

mod page;

use proptest::{prelude::*, test_runner::RngSeed};
use sbfm_wire::*;

fn hello() -> Hello<'static> {
    Hello {
        nonce: 0x0403_0201,
        period_us: 100,
        bundle_hash: [0; 32],
        observation_channels: "intensity\tnominal\n",
        action_channels: "",
    }
}

/// In the page's order.
fn examples() -> Vec<Frame<'static>> {
    let frame =
        |sequence, episode, tick, message| Frame { header: Header { sequence, episode, tick }, message };
    let accept = Accept {
        agreed: Hello { bundle_hash: [0xAB; 32], ..hello() },
        latency_ticks: 10,
        observation_encoding: Encoding::F32,
        observation_batch: 1,
        answer_encoding: Encoding::F16,
        answer_every: 1,
        statistics: Statistic::OF_PARTICLES.into_iter().collect(),
        leads: Leads::from_slice(&[10]).unwrap(),
        forecast_channels: "intensity\tnominal\n",
        more_statistics: "",
    };
    vec![
        frame(0, 0, 0, Message::Hello(hello())),
        frame(0, 0, 0, Message::Accept(accept.clone())),
        frame(1, 0, 0, Message::Refuse(Refusal::NotArmed, "")),
        frame(1, 3, 0, Message::Begin),
        frame(7, 3, 258, Message::Observations(&[0x00, 0x00, 0xC0, 0x3F])),
        frame(9, 3, 258, Message::Answers(&[0, 0x00, 0x3C, 0x00, 0x34, 0x00, 0x3B, 0x00, 0x41])),
        frame(255, 65535, u32::MAX, Message::End),
        frame(10, 3, 0, Message::Safe(SafeReason::EngineHung, &[0x00, 0x00, 0x80, 0xBF])),
        frame(8, 4, 0, Message::Bye),
        frame(11, 3, 258, Message::Pass),
        frame(12, 3, 258, Message::Alarm("intensity\n")),
        frame(0, 0, 0, Message::Accept(Accept { more_statistics: "q99\nabove\n", ..accept })),
    ]
}

fn encoded(frame: &Frame) -> Vec<u8> {
    frame.encode(&mut [0xEE; 2048]).unwrap().to_vec()
}

/// The tick of each good frame, or why it was bad.
fn ticks<const CAPACITY: usize>(pieces: &[&[u8]]) -> Vec<Result<u32, Error>> {
    let (mut deframer, mut found) = (Deframer::<CAPACITY>::default(), Vec::new());
    for mut piece in pieces.iter().copied() {
        while let Some(frame) = deframer.feed(&mut piece) {
            found.push(frame.map(|frame| frame.header.tick));
        }
    }
    found
}

/// Frames any payload, with a right checksum.
fn framed(payload: &[u8]) -> Vec<u8> {
    let checked =
        [payload, &crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(payload).to_le_bytes()].concat();
    let mut out = vec![0; cobs::max_encoding_length(checked.len()) + 1];
    let len = cobs::encode(&checked, &mut out);
    out.truncate(len + 1);
    out
}

#[test]
fn every_kind_has_its_documented_bytes() {
    let documented = page::blocks("## Examples");
    assert_eq!(documented.len(), examples().len());
    for (frame, mut expected) in examples().into_iter().zip(documented) {
        assert_eq!(encoded(&frame), expected, "{frame:?}");
        expected.pop();
        assert_eq!(Frame::decode(&mut expected), Ok(frame));
    }
}

#[test]
fn the_worked_example_adds_up() {
    let [plain, checksum, wire] = &page::blocks("## One frame, step by step")[..] else { panic!() };
    assert_eq!(&framed(plain), wire);
    let mut decoded = wire[..wire.len() - 1].to_vec();
    let len = cobs::decode_in_place(&mut decoded).unwrap();
    assert_eq!(decoded[..len], [&plain[..], checksum].concat());
    assert_eq!(&encoded(&examples()[4]), wire);
}

#[test]
fn a_channel_list_gives_the_width_of_a_row() {
    let width = |list| Width::of(list).map(|width| (width.values, width.image_bytes));
    assert_eq!(width(""), Ok((0, 0)));
    assert_eq!(width("x\tpx\ny [mm]\t\npixels\tu8[96,96,3]\n"), Ok((2, 27_648)));
    assert_eq!(width("density[64,64]\t1\nu[64,64]\tm[2]\n"), Ok((8192, 0)));
    assert_eq!(Width::of(&format!("a[{}]\t\nb\t\n", usize::MAX)), Err(Error::TooLong));
}

#[test]
fn numbers_have_their_documented_bytes() {
    let mut out = Vec::new();
    Encoding::F16.write(&[1.0, -2.5, 65504.0, 1e6], &mut out);
    Encoding::F32.write(&[1.5], &mut out);
    assert_eq!(out, page::blocks("## Numbers").concat());
    assert_eq!(Encoding::F16.read(&out[..8]).collect::<Vec<_>>(), [1.0, -2.5, 65504.0, f32::INFINITY]);
}

#[test]
fn each_way_to_fail_has_its_own_reason() {
    let mut flipped = framed(&[0x14, 1, 1, 1, 1, 1, 1, 1]);
    flipped[3] ^= 0x10;
    let cases = [
        (vec![0x55; 100].into_iter().chain([0]).collect(), Error::TooLong),
        (framed(&[0x14, 0, 0]), Error::TooShort),
        (vec![9, 1, 0], Error::Cobs),
        (flipped, Error::Checksum),
        (framed(&[0x24, 0, 0, 0, 0, 0, 0, 0]), Error::Version(2)),
        (framed(&[0x1F, 0, 0, 0, 0, 0, 0, 0]), Error::Kind(15)),
        (framed(&[0x14, 0, 0, 0, 0, 0, 0, 0, 1]), Error::Malformed),
        (framed(&[0x11, 0, 0, 0, 0, 0, 0, 0, 1, 2]), Error::Malformed),
    ];
    let good = encoded(&examples()[4]);
    for (bad, error) in cases {
        assert_eq!(ticks::<64>(&[&bad, &[0; 96], &good]), [Err(error), Ok(258)]);
    }
}

#[test]
fn a_buffer_one_byte_short_is_refused_however_the_checksum_ends() {
    // One checksum in 256 ends in a zero, which COBS follows with an empty block.
    for fill in 0..=255 {
        for len in (200..210).chain(435..445) {
            let rows = vec![fill; len];
            let frame = Frame { header: Header::default(), message: Message::Answers(&rows) };
            let short = &mut vec![0; encoded(&frame).len() - 1];
            assert_eq!(frame.encode(short).err(), Some(Error::TooLong), "{len} bytes of {fill}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn rows_survive_any_cut_and_any_noise_before_them(rows: Vec<u8>, noise: Vec<u8>, tick: u32, cut: prop::sample::Index) {
        let frame = Frame { header: Header { tick, ..Header::default() }, message: Message::Observations(&rows) };
        let wire = encoded(&frame);
        prop_assert!(wire.len() <= wire_bytes(rows.len()));
        let (front, back) = wire.split_at(cut.index(wire.len()));
        prop_assert_eq!(ticks::<256>(&[&noise, &[0], front, back]).pop(), Some(Ok(tick)));
    }

    #[test]
    fn a_frame_fits_a_buffer_of_wire_bytes_and_a_short_one_is_refused(len in 0usize..800, fill: u8, short_by in 1usize..20) {
        let rows = vec![fill; len];
        let frame = Frame { header: Header { sequence: 1, episode: 257, tick: u32::MAX }, message: Message::Answers(&rows) };
        let needed = frame.encode(&mut vec![0; wire_bytes(len)]).unwrap().len();
        prop_assert_eq!(frame.encode(&mut vec![0; needed.saturating_sub(short_by)]).err(), Some(Error::TooLong));
    }

    #[test]
    fn no_changed_byte_goes_unnoticed(example in 0usize..10, at: prop::sample::Index, change in 1u8..) {
        let mut wire = encoded(&examples()[example]);
        let at = at.index(wire.len() - 1);
        wire[at] ^= change;
        prop_assert!(ticks::<256>(&[&wire]).iter().all(Result::is_err));
    }

    #[test]
    fn whatever_decodes_encodes_the_same_again(kind in 0x10u8..0x20, rest in prop::collection::vec(0u8..3, 7..70)) {
        let wire = framed(&[&[kind], &rest[..]].concat());
        if let Ok(frame) = Frame::decode(&mut wire[..wire.len() - 1].to_vec()) {
            prop_assert_eq!(encoded(&frame), wire);
        }
    }
}
