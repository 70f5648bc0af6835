use std::{
    cell::RefCell,
    ffi::{CStr, c_void},
    mem::MaybeUninit,
    ptr::null_mut,
};

use sbfm_wire::*;

use super::page;
use crate::{bench::*, codes::*, hearing::*, memory::SbfmBytes};

const NONCE: u32 = 0x0403_0201;

thread_local!(static SENT: RefCell<Vec<Vec<u8>>> = RefCell::default());

unsafe extern "C" fn keep(_: *mut c_void, data: *const u8, len: usize) -> bool {
    // SAFETY: the library's promise.
    SENT.with_borrow_mut(|sent| sent.push(unsafe { SbfmBytes { data, len }.bytes() }.unwrap().to_vec()));
    true
}

/// Its memory is leaked, so that every pointer stays good.
struct Bench(SbfmBench);

impl Bench {
    fn new(observed: &'static CStr, actions: &'static CStr, memory_bytes: usize) -> Self {
        let setup = SbfmSetup {
            nonce: NONCE,
            period_us: 100,
            bundle_hash: [0; 32],
            observation_channels: observed.as_ptr(),
            action_channels: actions.as_ptr(),
            send: Some(keep),
            context: null_mut(),
            memory: vec![0xEE; memory_bytes].leak().as_mut_ptr(),
            memory_bytes,
            actions: vec![0.0].leak().as_mut_ptr(),
            action_capacity: 1,
            forecast: vec![0.0; 4].leak().as_mut_ptr(),
            forecast_capacity: 4,
        };
        let mut bench = MaybeUninit::uninit();
        // SAFETY: a success has filled it in.
        unsafe {
            assert_eq!(sbfm_init(bench.as_mut_ptr(), Some(&setup)), 0);
            Self(bench.assume_init())
        }
    }

    /// With one action, and answers for every second tick that take effect three ticks later.
    fn running() -> Self {
        let mut bench = Self::new(c"level\tm\npixels\tu8[1,2]\n", c"valve\t1\n", 1024);
        assert_eq!(bench.hear(0, 0, accept(NONCE, &[1])), [(SBFM_ACCEPT.into(), 0, 0, 0.0)]);
        assert_eq!(bench.call(sbfm_begin), 0);
        SENT.take();
        bench
    }

    fn call(&mut self, function: unsafe extern "C" fn(Option<&mut SbfmBench>) -> i32) -> i32 {
        // SAFETY: see the type.
        unsafe { function(Some(&mut self.0)) }
    }

    fn observe(&mut self, values: &[f32], pixels: &[u8]) -> i32 {
        // SAFETY: the lengths are the slices'.
        unsafe {
            sbfm_observe(Some(&mut self.0), values.as_ptr(), values.len(), pixels.as_ptr(), pixels.len())
        }
    }

    /// For each event: the result, its code and tick, and the action.
    fn receive(&mut self, bytes: &[u8]) -> Vec<(i32, u8, u32, f32)> {
        let (mut input, mut event) = (SbfmBytes::of(bytes), SbfmEvent::default());
        // SAFETY: see the type.
        let next = || unsafe {
            let result = sbfm_receive(Some(&mut self.0), Some(&mut input), &mut event);
            (result != 0).then_some((result, event.code, event.tick, *self.0.setup.actions))
        };
        std::iter::from_fn(next).collect()
    }

    fn hear(&mut self, episode: u16, tick: u32, message: Message) -> Vec<(i32, u8, u32, f32)> {
        self.receive(&framed(0, episode, tick, message))
    }
}

fn framed(sequence: u8, episode: u16, tick: u32, message: Message) -> Vec<u8> {
    let zero = vec![0; message.has_leading_zero().into()];
    [&zero, Frame { header: Header { sequence, episode, tick }, message }.encode(&mut [0; 512]).unwrap()]
        .concat()
}

fn accept(nonce: u32, leads: &[u16]) -> Message<'static> {
    Message::Accept(Accept {
        agreed: Hello {
            nonce,
            period_us: 100,
            bundle_hash: [1; 32],
            observation_channels: "",
            action_channels: "",
        },
        latency_ticks: 3,
        observation_encoding: Encoding::F16,
        observation_batch: 2,
        answer_encoding: Encoding::F16,
        answer_every: 2,
        statistics: Statistics(1),
        leads: Leads::from_slice(leads).unwrap(),
        forecast_channels: "valve\t1\n",
        more_statistics: "",
    })
}

fn answer(status: u8, action: f32) -> Vec<u8> {
    [&[status][..], &action.to_le_bytes(), &[0x00, 0x3C]].concat()
}

#[test]
fn the_documented_session_plays_out() {
    let (examples, mut bench) = (page::blocks("## Examples"), Bench::new(c"intensity\tnominal\n", c"", 512));
    assert_eq!((bench.call(sbfm_begin), bench.call(sbfm_hello)), (SBFM_ERROR_NO_HANDSHAKE, 0));
    assert_eq!(SENT.take(), [[&[0], &examples[0][..]].concat()]);
    assert_eq!(bench.receive(&examples[1].repeat(2)), [(SBFM_ACCEPT.into(), 0, 0, 0.0)]);
    assert_eq!(bench.observe(&[1.5], &[]), SBFM_ERROR_NO_EPISODE);
    (0..4).for_each(|_| assert_eq!(bench.call(sbfm_begin), 0));
    (0..258).for_each(|_| assert_eq!(bench.observe(&[0.0], &[]), 0));
    bench.0.sequence = 7;
    bench.observe(&[1.5], &[]);
    assert_eq!(SENT.take().last(), Some(&examples[4]));
    assert_eq!(bench.receive(&examples[5]), [(SBFM_ANSWERS.into(), SBFM_STATUS_VALID, 258, 0.0)]);
    // SAFETY: the setup has four.
    assert_eq!(unsafe { *bench.0.setup.forecast.cast::<[f32; 4]>() }, [1.0, 0.25, 0.875, 2.5]);
}

#[test]
fn samples_are_batched_and_the_rest_leaves_before_the_end() {
    let mut bench = Bench::running();
    assert_eq!(bench.observe(&[1.0], &[]), SBFM_ERROR_WIDTH);
    (1..=3).for_each(|pixel| assert_eq!(bench.observe(&[1.0], &[pixel, 9]), 0));
    assert_eq!(bench.call(sbfm_bye), 0);
    let expected = [
        framed(1, 0, 0, Message::Observations(&[0x00, 0x3C, 1, 9, 0x00, 0x3C, 2, 9])),
        framed(2, 0, 2, Message::Observations(&[0x00, 0x3C, 3, 9])),
        framed(3, 0, 3, Message::End),
        framed(4, 0, 0, Message::Bye),
    ];
    assert_eq!(SENT.take(), expected);
}

#[test]
fn only_answers_that_can_still_take_effect_come_through() {
    let mut bench = Bench::running();
    (0..6).for_each(|_| assert_eq!(bench.observe(&[1.0], &[0, 0]), 0));
    let rows = [answer(0, 0.1), answer(SBFM_STATUS_IMPUTED, 0.3), answer(0, 0.5)].concat();
    let answers = i32::from(SBFM_ANSWERS);
    // The sample of tick 1 + 3 has been taken, and that of 3 + 3 has not.
    assert_eq!(bench.hear(0, 1, Message::Answers(&rows)), [(answers, 1, 3, 0.3), (answers, 0, 5, 0.5)]);
    assert_eq!(bench.hear(9, 5, Message::Answers(&rows)), []);
    assert_eq!(bench.hear(0, 5, Message::Answers(&rows[1..])), []);
    assert_eq!(bench.receive(&[3, 3, 3, 0]), []);
    assert_eq!((bench.0.late_answers, bench.0.bad_frames), (1, 2));
    // The sample of tick 7 has not been sent.
    assert_eq!(bench.hear(0, 7, Message::Answers(&answer(0, 0.7))), []);
}

#[test]
fn an_alarm_is_kept_and_is_no_event() {
    let mut bench = Bench::running();
    for (channels, count) in [("valve\nflow\n", 2), ("", 0)] {
        assert_eq!(bench.hear(0, 7, Message::Alarm(channels)), []);
        assert_eq!(bench.0.alarm_channels, count);
    }
}

#[test]
fn a_safe_or_a_pass_is_heard_only_in_its_own_episode() {
    let (mut bench, action) = (Bench::running(), (-1f32).to_le_bytes());
    bench.call(sbfm_begin);
    assert_eq!(bench.hear(0, 0, Message::Safe(SafeReason::EpisodeOver, &action)), []);
    assert_eq!(bench.hear(0, 0, Message::Safe(SafeReason::EngineHung, &action)), []);
    assert_eq!(
        (bench.hear(0, 7, Message::Pass).len(), bench.hear(1, 7, Message::Pass)[0].0),
        (0, SBFM_PASS.into())
    );
    assert_eq!(
        bench.hear(1, 0, Message::Safe(SafeReason::EngineHung, &action)),
        [(SBFM_SAFE.into(), 2, 0, -1.0)]
    );
    assert_eq!(
        bench.hear(1, 0, Message::Safe(SafeReason::EpisodeOver, &action)),
        [(SBFM_SAFE.into(), 0, 0, -1.0)]
    );
}

#[test]
fn a_restarted_runtime_needs_a_new_handshake_with_our_nonce() {
    let mut bench = Bench::running();
    assert_eq!(bench.hear(0, 0, Message::Refuse(Refusal::NotArmed, "")), [(SBFM_REFUSE.into(), 1, 0, 0.0)]);
    assert!(bench.hear(0, 0, accept(NONCE + 1, &[1])).is_empty() && !bench.0.armed);
    assert!(bench.hear(0, 0, accept(NONCE, &[1])).len() == 1 && bench.0.armed && bench.0.running);
}

#[test]
fn too_little_memory_is_an_error_at_the_handshake() {
    let first = |mut bench: Bench, leads| (bench.hear(0, 0, accept(NONCE, leads))[0].0, bench.0.armed);
    assert_eq!(first(Bench::new(c"a\t\n", c"", 1024), &[1, 2, 3, 4, 5]), (SBFM_ERROR_WIDTH, false));
    assert_eq!(first(Bench::new(c"a[100]\t\n", c"", 1024), &[1]), (SBFM_ERROR_TOO_LONG, false));
    assert_eq!(first(Bench::new(c"a\t\n", c"", 90), &[1]), (SBFM_ERROR_TOO_LONG, false));
    assert_eq!(Bench::new(c"a\t\n", c"", 2).call(sbfm_hello), SBFM_ERROR_TOO_LONG);
}
