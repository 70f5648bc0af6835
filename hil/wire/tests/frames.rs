//! The literal bytes are those of `docs/wire.md`, and were worked out apart from this crate.

use proptest::prelude::*;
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

fn examples() -> Vec<(Frame<'static>, &'static str)> {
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
    };
    vec![
        (
            frame(0, 0, 0, Message::Hello(hello())),
            "02 11 01 01 01 01 01 01 06 01 02 03 04 64 01 01 01 01 01 01 01 01 01 01 01 01 01 01 01 01 \
             01 01 01 01 01 01 01 01 01 01 01 01 01 01 01 01 01 01 02 12 13 69 6E 74 65 6E 73 69 74 79 \
             09 6E 6F 6D 69 6E 61 6C 0A 01 05 10 73 17 1D 00",
        ),
        (
            frame(0, 0, 0, Message::Accept(accept)),
            "02 12 01 01 01 01 01 01 06 01 02 03 04 64 01 01 22 AB AB AB AB AB AB AB AB AB AB AB AB AB \
             AB AB AB AB AB AB AB AB AB AB AB AB AB AB AB AB AB AB AB 12 13 69 6E 74 65 6E 73 69 74 79 \
             09 6E 6F 6D 69 6E 61 6C 0A 01 02 0A 01 02 01 03 01 01 03 0F 01 02 0A 02 12 17 69 6E 74 65 \
             6E 73 69 74 79 09 6E 6F 6D 69 6E 61 6C 0A B8 68 E3 8E 00",
        ),
        (
            frame(1, 0, 0, Message::Refuse(Refusal::NotArmed, "")),
            "03 13 01 01 01 01 01 01 02 01 01 05 2F 12 93 B2 00",
        ),
        (frame(1, 3, 0, Message::Begin), "04 14 01 03 01 01 01 01 05 A2 99 30 BD 00"),
        (
            frame(7, 3, 258, Message::Observations(&[0x00, 0x00, 0xC0, 0x3F])),
            "04 15 07 03 03 02 01 01 01 01 07 C0 3F B9 04 AC B4 00",
        ),
        (
            frame(9, 3, 258, Message::Answers(&[0, 0x00, 0x3C, 0x00, 0x34, 0x00, 0x3B, 0x00, 0x41])),
            "04 16 09 03 03 02 01 01 01 01 02 3C 02 34 02 3B 06 41 5C E8 F2 5C 00",
        ),
        (frame(255, 65535, u32::MAX, Message::End), "0D 17 FF FF FF FF FF FF FF C8 E1 71 71 00"),
        (
            frame(10, 3, 0, Message::Safe(SafeReason::EngineHung, &[0x00, 0x00, 0x80, 0xBF])),
            "04 18 0A 03 01 01 01 01 02 02 01 07 80 BF 63 D8 38 88 00",
        ),
        (frame(8, 4, 0, Message::Bye), "04 19 08 04 01 01 01 01 05 18 F9 A8 AE 00"),
    ]
}

fn bytes(hex: &str) -> Vec<u8> {
    hex.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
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
    let document = include_str!("../../../docs/wire.md").split_whitespace().collect::<Vec<_>>().join(" ");
    for (frame, hex) in examples() {
        let mut expected = bytes(hex);
        assert_eq!(encoded(&frame), expected, "{frame:?}");
        assert!(document.contains(hex), "docs/wire.md lacks {hex}");
        expected.pop();
        assert_eq!(Frame::decode(&mut expected), Ok(frame));
    }
}

#[test]
fn numbers_have_their_documented_bytes() {
    let mut out = Vec::new();
    Encoding::F16.write(&[1.0, -2.5, 65504.0, 1e6], &mut out);
    Encoding::F32.write(&[1.5], &mut out);
    assert_eq!(out, bytes("00 3C 00 C1 FF 7B 00 7C 00 00 C0 3F"));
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
    let good = encoded(&examples()[4].0);
    for (bad, error) in cases {
        assert_eq!(ticks::<64>(&[&bad, &[0; 96], &good]), [Err(error), Ok(258)]);
    }
}

proptest! {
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
    fn no_changed_byte_goes_unnoticed(example in 0usize..9, at: prop::sample::Index, change in 1u8..) {
        let mut wire = encoded(&examples()[example].0);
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
