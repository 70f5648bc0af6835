/* The sbfm wire protocol for C. docs/how-to/c-bench.md is the manual. */

#ifndef SBFM_H
#define SBFM_H

/* Made by cbindgen. To renew it, run `SBFM_BLESS=1 cargo test` in hil/wire/c. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A frame's `kind`.
#define SBFM_HELLO 1

#define SBFM_ACCEPT 2

#define SBFM_REFUSE 3

#define SBFM_BEGIN 4

#define SBFM_OBSERVATIONS 5

#define SBFM_ANSWERS 6

#define SBFM_END 7

#define SBFM_SAFE 8

#define SBFM_BYE 9

#define SBFM_PASS 10

#define SBFM_ALARM 11

// An encoding.
#define SBFM_F32 0

#define SBFM_F16 1

// The `code` of an answer.
#define SBFM_STATUS_VALID 0

#define SBFM_STATUS_IMPUTED 1

#define SBFM_STATUS_INVALID 2

#define SBFM_STATUS_SAFE 3

// The `code` of a Refuse.
#define SBFM_REFUSAL_MISMATCH 0

#define SBFM_REFUSAL_NOT_ARMED 1

// The `code` of the Safe that ends an episode. Any other is a fault.
#define SBFM_REASON_EPISODE_OVER 0

#define SBFM_MAX_LEADS 512

#define SBFM_MAX_FRAME_BYTES 262144

// A function that fails returns one of these. All are negative.
#define SBFM_ERROR_TOO_LONG -1

#define SBFM_ERROR_TOO_SHORT -2

#define SBFM_ERROR_COBS -3

#define SBFM_ERROR_CHECKSUM -4

#define SBFM_ERROR_VERSION -5

#define SBFM_ERROR_KIND -6

#define SBFM_ERROR_MALFORMED -7

#define SBFM_ERROR_ARGUMENT -8

#define SBFM_ERROR_WIDTH -9

#define SBFM_ERROR_NO_EPISODE -10

#define SBFM_ERROR_NO_HANDSHAKE -11

#define SBFM_ERROR_SEND -12

// What a bench offers, and the memory that it lends. All that it points to must outlast the bench.
typedef struct SbfmSetup {
    // Any number that differs from the last time the bench was started.
    uint32_t nonce;
    uint32_t period_us;
    // All zeros accepts any bundle.
    uint8_t bundle_hash[32];
    // "name\tunit\n" for each channel, in the bundle's order. NULL stands for none.
    const char *observation_channels;
    const char *action_channels;
    // Puts one frame on the link, and returns whether it could. It must not call this library.
    bool (*send)(void *context, const uint8_t *bytes, size_t len);
    void *context;
    // Three times the longest frame of either direction, the handshake included.
    uint8_t *memory;
    size_t memory_bytes;
    // Gets the actions of each answer and Safe.
    float *actions;
    size_t action_capacity;
    // Gets the forecast of each answer: for each lead, each channel, each statistic. NULL leaves it unread.
    float *forecast;
    size_t forecast_capacity;
} SbfmSetup;

// How rows are laid out, as an Accept says.
typedef struct SbfmLayout {
    // The answer to tick t takes effect at t + latency_ticks.
    uint16_t latency_ticks;
    uint16_t observation_batch;
    uint16_t answer_every;
    uint8_t observation_encoding;
    uint8_t answer_encoding;
    // A bit each: 1 mean, 2 the 5 % quantile, 4 median, 8 the 95 % quantile, 16 and 32 the endpoint's.
    uint8_t statistics;
    uint16_t lead_count;
    uint16_t leads[SBFM_MAX_LEADS];
} SbfmLayout;

// Bytes that belong to someone else. A text is UTF-8, and has no zero at its end.
typedef struct SbfmBytes {
    const uint8_t *data;
    size_t len;
} SbfmBytes;

// `sbfm_init` fills it in. Read what you like, and write nothing.
typedef struct SbfmBench {
    struct SbfmSetup setup;
    // Whether a runtime has accepted. While it is false, repeat `sbfm_hello`.
    bool armed;
    // Of the last Accept.
    struct SbfmLayout layout;
    // The values in a sample, in an answer's actions and in its forecast.
    size_t observation_values;
    size_t image_bytes;
    size_t action_values;
    size_t forecast_values;
    bool running;
    uint16_t episode;
    // The samples of this episode so far, which is the tick of the next.
    uint32_t ticks;
    // These count what `sbfm_receive` has dropped.
    uint32_t bad_frames;
    uint32_t late_answers;
    // The number of channels whose forecasts have lost their skill, as the last Alarm said.
    uint32_t alarm_channels;
    uint8_t sequence;
    bool has_begun;
    uint32_t batched_rows;
    size_t batched_bytes;
    size_t held_bytes;
    struct SbfmBytes unread_answers;
    uint32_t unread_tick;
} SbfmBench;

// The fields that its kind does not use are zero.
typedef struct SbfmFrame {
    uint8_t kind;
    uint8_t sequence;
    uint16_t episode;
    uint32_t tick;
    // Of a Refuse or a Safe.
    uint8_t code;
    // The rows of Observations or Answers, the text of a Refuse or an Alarm, or the actions of a Safe.
    struct SbfmBytes body;
    // These five are of a Hello or an Accept.
    uint32_t nonce;
    uint32_t period_us;
    uint8_t bundle_hash[32];
    struct SbfmBytes observation_channels;
    struct SbfmBytes action_channels;
    // These three are of an Accept.
    struct SbfmBytes forecast_channels;
    struct SbfmLayout layout;
    struct SbfmBytes more_statistics;
} SbfmFrame;

// Gathers one frame from a stream. Set `buffer` and `capacity`, and leave `held` at 0.
typedef struct SbfmDeframer {
    uint8_t *buffer;
    size_t capacity;
    size_t held;
} SbfmDeframer;

// Something that the bench must act on.
typedef struct SbfmEvent {
    // An answer's status, a Safe's reason, or a Refuse's code.
    uint8_t code;
    // The tick that an answer or a Pass is for.
    uint32_t tick;
    // Why a Refuse refuses, or an Accept's list of forecast channels. It is good until the next call.
    struct SbfmBytes text;
} SbfmEvent;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes a bench. This and the functions below return 0 or an error.
int32_t sbfm_init(struct SbfmBench *bench, const struct SbfmSetup *setup);

// Offers the handshake. Repeat it until `armed`.
int32_t sbfm_hello(struct SbfmBench *bench);

// Ends the episode, if one is running, and announces the next. Leave the runtime time before its first sample.
int32_t sbfm_begin(struct SbfmBench *bench);

// Takes the next tick's sample, with NaN for what is missing, and sends the batch if it is full. `pixels` are
// the bytes of all images, or NULL. After SBFM_ERROR_SEND the sample is lost, and the episode goes on.
int32_t sbfm_observe(struct SbfmBench *bench,
                     const float *values,
                     size_t value_count,
                     const uint8_t *pixels,
                     size_t pixel_bytes);

// Sends what is left of a batch, and ends the episode, if one is running.
int32_t sbfm_end(struct SbfmBench *bench);

// Ends the episode, if one is running, and frees the runtime for another bench.
int32_t sbfm_bye(struct SbfmBench *bench);

// The most that a frame with this body takes on the wire, or SBFM_ERROR_TOO_LONG if that is past the limit.
int32_t sbfm_wire_bytes(size_t body_bytes);

// Writes the frame and its closing zero to `out`, and returns their length.
int32_t sbfm_encode(const struct SbfmFrame *frame, uint8_t *out, size_t capacity);

// Decodes the bytes between two zeros in place, and returns the kind. `frame` then points into `bytes`.
int32_t sbfm_decode(uint8_t *bytes, size_t len, struct SbfmFrame *frame);

// Takes bytes off the front of `input` up to the end of the next frame. It returns that frame's kind; or an
// error, which costs only that frame; or 0 once `input` is empty. `frame` is good until the next call.
int32_t sbfm_deframe(struct SbfmDeframer *deframer, struct SbfmBytes *input, struct SbfmFrame *frame);

// Writes `count` values as SBFM_F32 or SBFM_F16, and returns the number of bytes.
int32_t sbfm_write_values(uint8_t encoding, const float *values, size_t count, uint8_t *out, size_t capacity);

// Reads `len` bytes as SBFM_F32 or SBFM_F16, and returns the number of values.
int32_t sbfm_read_values(uint8_t encoding, const uint8_t *bytes, size_t len, float *out, size_t capacity);

// What a result means, as a string that lasts for good.
const char *sbfm_explain(int32_t result);

// Takes bytes off the front of `input`. Call it until it returns 0, or else it returns
//
// - SBFM_ACCEPT: the bench is armed;
// - SBFM_REFUSE: it is not, and `event` says why;
// - SBFM_ANSWERS: one answer is in `actions` and `forecast`, for `event.tick + layout.latency_ticks`;
// - SBFM_SAFE: apply `actions` now, and drop earlier answers;
// - SBFM_PASS: in lockstep, `event.tick` gets no command, so `actions` are as they were;
// - an error, if the setup's memory or arrays are too small.
//
// It drops damaged frames, answers that are too late, and whatever is of another episode.
int32_t sbfm_receive(struct SbfmBench *bench, struct SbfmBytes *input, struct SbfmEvent *event);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SBFM_H */
