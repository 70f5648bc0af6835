/* The only part of the example that needs POSIX. On a microcontroller, a UART and a timer take its place. */
#ifndef LINK_H
#define LINK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int fd;
    bool is_udp;
} Link;

/* `address` is udp://HOST:PORT, or a serial device whose rate is already set. Says why if it fails. */
bool link_open(Link *link, const char *address);

/* Fits SbfmSetup's `send`, with the Link as its context. */
bool link_send(void *link, const uint8_t *bytes, size_t len);

/* Returns as soon as there are bytes, or with 0 at `until_us`. */
size_t link_read(Link *link, uint8_t *bytes, size_t capacity, int64_t until_us);

int64_t now_us(void);

#endif
