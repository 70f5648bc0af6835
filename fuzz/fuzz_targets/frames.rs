#![no_main]

use sbfm_wire::{Deframer, Frame};

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    // As it is, and with the right checksum, which a fuzzer could hardly guess.
    let checked = [payload, &crc32fast::hash(payload).to_le_bytes()].concat();
    let stream = [payload, &[0], &cobs::encode_vec(&checked), &[0]].concat();
    let (mut deframer, mut rest) = (Deframer::<2048>::default(), &stream[..]);
    while let Some(decoded) = deframer.feed(&mut rest) {
        if let Ok(frame) = decoded {
            let mut again = frame.encode(&mut [0; 4096]).unwrap().to_vec();
            again.pop();
            assert_eq!(Frame::decode(&mut again), Ok(frame));
        }
    }
});
