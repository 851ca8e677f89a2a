/* Files on demand without FUSE. A view is then a real folder, which is filled as the init of the
 * job that uses it asks. A file whose bytes are not needed yet is a hole of the right size. */
#pragma once

#include "agent/demand/client.h"

/* Makes the view's folder if it has none. Gives the init's end of the socket for questions. */
int folder_serve(struct demand_client *client, struct error *err);
/* After the client's waits are abandoned. */
void folder_stop(struct demand_client *client);
