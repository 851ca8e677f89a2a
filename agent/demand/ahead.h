/* Fetching ahead: guesses what a call's tests will open next, so that not every file and folder
 * costs them a round trip. A guess rides on a question that a test waits for anyway, and no test
 * fails because a guess did. */
#pragma once

#include "agent/demand/client.h"

/* Adds guesses to the question about a node, which is a file to be read or a folder. */
void ahead_add_guesses(struct demand_client *client, struct node *node, Rrun__Lookup *lookup,
                       struct arena *arena);
/* For the answer about a file: takes its neighbours' digests, and fetches those that the store
 * lacks. */
void ahead_take_digests(struct demand_client *client, const struct node *file,
                        const Rrun__Listing *listing);
/* For a listing of another folder than was asked about. Gives what mirror_learn() does. */
bool ahead_take_listing(struct mirror *mirror, const Rrun__Listing *listing);
/* A test has opened the file. */
void ahead_note_use(struct mirror *mirror, struct node *file);
/* Withdraws what the client has asked for ahead. */
void ahead_stop(struct demand_client *client);
