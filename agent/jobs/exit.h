/* What a job that has run tells its controller. */
#pragma once

#include "agent/jobs/job.h"

/* The message borrows from the job. */
void job_describe_exit(struct job *job, Rrun__Exit *exit);
