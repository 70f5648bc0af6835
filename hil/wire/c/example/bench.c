/* A bench for `sbfm run spill-regulate`: a beam with mains ripple, which the runtime flattens.
 *
 *     bench LINK [PERIOD_US [lockstep]] > spills.csv
 *
 * For your own plant, change the two channel lists and `step_plant`. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link.h"
#include "sbfm.h"

#define OBSERVED "intensity\tnominal\ncorrection\tln\n"
#define ACTED "corrector\tln\n"
enum { OBSERVATIONS = 2, EPISODES = 3, TICKS = 430, SLOTS = 256 };
enum { HELLO_US = 20000, PRIOR_US = 20000, SILENCE_US = 50000, PATIENCE_US = 10000000 };
/* What the plant gets when no runtime is heard. */
static const float FALLBACK = 0.0f;

/* The set point and the beam pipe's 1 kHz low-pass are those that the bundle was trained for. */
static void step_plant(uint32_t tick, float correction, float sample[OBSERVATIONS]) {
    static float through_pipe;
    float ripple = 0.5f * sinf(6.2831853f * 60.0f * (float)tick / 10000.0f);
    through_pipe = tick == 0 ? 0.0f : through_pipe + 0.4665f * (ripple + correction - through_pipe);
    sample[0] = expf(-0.33f + through_pipe);
    sample[1] = correction;
}

static Link line;
static SbfmBench bench;
static uint8_t memory[3 * 1024];
static float action;
/* Actions wait here for their tick, and NaN is none. The last one holds until the next. */
static float scheduled[SLOTS], in_force;
static int64_t heard_us, next_hello_us;
static uint32_t fallback_ticks;

static void fail(const char *why) {
    fprintf(stderr, "error: %s\n", why);
    exit(1);
}

/* A lost frame is no reason to stop. */
static int32_t check(int32_t result) {
    if (result < 0 && result != SBFM_ERROR_SEND) fail(sbfm_explain(result));
    return result;
}

static void apply_now(float value) {
    in_force = value;
    for (int slot = 0; slot < SLOTS; slot++) scheduled[slot] = NAN;
}

/* Acts on one read's worth of bytes. Returns -1 if none came by `until_us`, and else the number of replies. */
static int hear(int64_t until_us) {
    uint8_t bytes[2048];
    SbfmBytes input = {bytes, link_read(&line, bytes, sizeof bytes, until_us)};
    SbfmEvent event;
    int replies = 0;
    if (input.len == 0) return -1;
    for (int32_t kind; (kind = check(sbfm_receive(&bench, &input, &event))) != 0; heard_us = now_us()) {
        if (kind == SBFM_ANSWERS) scheduled[(event.tick + bench.layout.latency_ticks) % SLOTS] = action;
        if (kind == SBFM_SAFE) apply_now(action);
        if (kind == SBFM_ACCEPT && bench.layout.latency_ticks >= SLOTS) fail("raise SLOTS above the latency");
        if (kind == SBFM_REFUSE && event.code == SBFM_REFUSAL_MISMATCH) {
            fprintf(stderr, "%.*s\n", (int)event.text.len, (const char *)event.text.data);
            fail("the runtime refused the handshake");
        }
        replies += kind != SBFM_ACCEPT;
    }
    return replies;
}

static void hear_until(int64_t until_us) {
    while (hear(until_us) >= 0) {}
}

/* A runtime that is killed sends nothing, and one that has restarted needs a new handshake. Returns
 * whether it is there. */
static bool mind_the_runtime(int64_t silence_us) {
    if (now_us() - heard_us > PATIENCE_US + silence_us) fail("no runtime answers");
    if (!bench.armed && now_us() >= next_hello_us) {
        check(sbfm_hello(&bench));
        next_hello_us = now_us() + HELLO_US;
    }
    return bench.armed && now_us() - heard_us <= silence_us;
}

static void run_episode(int64_t period_us, bool lockstep) {
    while (!mind_the_runtime(PATIENCE_US)) hear(next_hello_us);
    check(sbfm_begin(&bench));
    apply_now(FALLBACK);
    int64_t start_us = now_us() + PRIOR_US, latency_us = bench.layout.latency_ticks * period_us;
    for (uint32_t tick = 0; tick < TICKS; tick++) {
        /* Deadlines are absolute, so that a slow tick does not shift the later ones. */
        if (!lockstep) hear_until(start_us + tick * period_us);
        if (!mind_the_runtime(lockstep ? PATIENCE_US : latency_us + SILENCE_US + 3 * period_us)) {
            apply_now(FALLBACK);
            fallback_ticks++;
        }
        if (!isnan(scheduled[tick % SLOTS])) in_force = scheduled[tick % SLOTS];
        scheduled[tick % SLOTS] = NAN;

        float sample[OBSERVATIONS];
        step_plant(tick, in_force, sample);
        check(sbfm_observe(&bench, sample, OBSERVATIONS, NULL, 0));
        printf("%d,%" PRIu32 ",%.9g,%.9g\n", bench.episode, tick, sample[0], sample[1]);
        while (lockstep && hear(heard_us + PATIENCE_US) == 0) {}
    }
    check(sbfm_end(&bench));
}

int main(int count, char **arguments) {
    int64_t period_us = count > 2 ? atol(arguments[2]) : 100;
    if (count < 2 || count > 4 || period_us < 1 || (count == 4 && strcmp(arguments[3], "lockstep") != 0)) {
        fprintf(stderr, "usage: %s udp://HOST:PORT|DEVICE [PERIOD_US [lockstep]]\n", arguments[0]);
        return 2;
    }
    if (!link_open(&line, arguments[1])) return 2;
    heard_us = now_us();
    SbfmSetup setup = {
        .nonce = (uint32_t)now_us(),
        .period_us = (uint32_t)period_us,
        .observation_channels = OBSERVED,
        .action_channels = ACTED,
        .send = link_send,
        .context = &line,
        .memory = memory,
        .memory_bytes = sizeof memory,
        .actions = &action,
        .action_capacity = 1,
    };
    check(sbfm_init(&bench, &setup));
    puts("episode,tick,intensity,correction");
    for (int episode = 0; episode < EPISODES; episode++) run_episode(period_us, count == 4);
    /* The last samples are still to be answered. */
    hear_until(now_us() + bench.layout.latency_ticks * period_us);
    check(sbfm_bye(&bench));
    fprintf(stderr, "%" PRIu32 " late answers, %" PRIu32 " bad frames, %" PRIu32 " ticks on the fallback\n",
            bench.late_answers, bench.bad_frames, fallback_ticks);
    return 0;
}
