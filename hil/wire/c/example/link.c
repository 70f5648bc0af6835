#define _DEFAULT_SOURCE
#include "link.h"

#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

enum { DATAGRAM_BYTES = 1400 };

static int open_udp(const char *host, const char *port) {
    struct addrinfo wanted = {.ai_socktype = SOCK_DGRAM}, *found;
    int error = getaddrinfo(host, port, &wanted, &found);
    if (error) {
        fprintf(stderr, "%s: %s\n", host, gai_strerror(error));
        return -1;
    }
    int fd = socket(found->ai_family, SOCK_DGRAM, 0);
    if (fd < 0 || connect(fd, found->ai_addr, found->ai_addrlen) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0) {
        perror(host);
        fd = -1;
    }
    freeaddrinfo(found);
    return fd;
}

static int open_serial(const char *path) {
    struct termios settings;
    int fd = open(path, O_RDWR | O_NOCTTY | O_NONBLOCK);
    if (fd >= 0 && tcgetattr(fd, &settings) == 0) {
        cfmakeraw(&settings);
        settings.c_cflag = (settings.c_cflag | CLOCAL | CREAD) & ~(tcflag_t)(CSTOPB | CRTSCTS);
        settings.c_iflag &= ~(tcflag_t)IXOFF;
        if (tcsetattr(fd, TCSAFLUSH, &settings) == 0) return fd;
    }
    perror(path);
    return -1;
}

bool link_open(Link *link, const char *address) {
    char host[256], port[6];
    link->is_udp = sscanf(address, "udp://%255[^:]:%5s", host, port) == 2;
    link->fd = link->is_udp ? open_udp(host, port) : open_serial(address);
    return link->fd >= 0;
}

bool link_send(void *context, const uint8_t *bytes, size_t len) {
    const Link *link = context;
    size_t most = link->is_udp ? DATAGRAM_BYTES : len;
    if (len > most && write(link->fd, "", 1) != 1) return false;
    while (len > 0) {
        /* A link that is full loses the frame, since the plant cannot wait. */
        ssize_t written = write(link->fd, bytes, len < most ? len : most);
        if (written <= 0) return false;
        bytes += written;
        len -= (size_t)written;
    }
    return true;
}

size_t link_read(Link *link, uint8_t *bytes, size_t capacity, int64_t until_us) {
    for (;;) {
        ssize_t len = read(link->fd, bytes, capacity);
        int64_t left_us = until_us - now_us();
        if (len > 0) return (size_t)len;
        if (left_us <= 0) return 0;
        fd_set readable;
        FD_ZERO(&readable);
        FD_SET(link->fd, &readable);
        select(link->fd + 1, &readable, NULL, NULL, &(struct timeval){left_us / 1000000, left_us % 1000000});
    }
}

int64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}
