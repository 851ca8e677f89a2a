/* Decides what becomes of one held call that takes a path. */
#pragma once

#include "sandbox/paths/answer.h"

enum served serve_call(struct answerer *answerer, const struct held_call *call);
