/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "bench/payload.h"
#include <string.h>

#define WORD	   sizeof(uint64_t)
#define SPOIL_STEP 4096

static uint64_t word_at(size_t offset, uint64_t seed)
{
	uint64_t word = (offset / WORD + (seed << 32)) * 0x9e3779b97f4a7c15;

	return word ^ word >> 32;
}

void payload_fill(char *buf, size_t len, uint64_t seed)
{
	uint64_t word;
	size_t at;

	for (at = 0; at + WORD <= len; at += WORD) {
		word = word_at(at, seed);
		memcpy(buf + at, &word, WORD);
	}
	word = word_at(at, seed);
	memcpy(buf + at, &word, len - at);
}

bool payload_matches(const char *buf, size_t len, uint64_t seed)
{
	uint64_t word;
	size_t at;

	for (at = 0; at + WORD <= len; at += WORD) {
		word = word_at(at, seed);
		if (memcmp(buf + at, &word, WORD) != 0)
			return false;
	}
	word = word_at(at, seed);
	return !memcmp(buf + at, &word, len - at);
}

static void spoil_byte(char *buf, size_t at, uint64_t seed)
{
	uint64_t word = word_at(at, seed);

	buf[at] = (char) ~((const char *) &word)[at % WORD];
}

void payload_spoil(char *buf, size_t len, uint64_t seed)
{
	for (size_t at = 0; at < len; at += SPOIL_STEP)
		spoil_byte(buf, at, seed);
	spoil_byte(buf, len - 1, seed);
}
