/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * cases [OPTION]... FOLDER [PATTERN]: runs the cases whose names match the
 * extended glob, and compares their notes with those in the folder.
 *
 * -r        records the notes instead, on host memory
 * -h        compares them, but on host memory
 * -s        has a session, and no MPI_Init
 * -t        asks for MPI_THREAD_MULTIPLE
 * -v        names each run as it starts
 * -d FIRST  puts rank 0 on this NPU, and the others on those after it
 *
 * It opens and ends as Ascend programs do: the runtime starts after the MPI,
 * and ends before it.
 */
#include "cases.h"
#include <fnmatch.h>
#include <inttypes.h>
#include <npu_sim.h>
#include <npu_sim_acl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SHORT_BLOCK 12
/* Too long for an eager message, and long enough for the provider's
 * collectives. */
#define LONG_BLOCK   (12 * 1500)
#define CASE_SECONDS 600

int rank, ranks, left, right, block;
bool is_recording;
MPI_Comm whole_job;

static struct test_case *cases, **last = &cases;
static const char *folder;
static bool is_verbose, stays_on_host;
static char running[128] = "outside the cases";
static FILE *notes; /* NULL in a case that is not recorded */

void add_case(struct test_case *added)
{
	*last = added;
	last = &added->next;
}

void expect_at(const char *file, int line, const char *what, bool holds)
{
	if (holds)
		return;
	fprintf(stderr, "%s: %s:%d: not true: %s\n", running, file, line, what);
	_exit(EXIT_FAILURE);
}

void note_at(const char *file, int line, const char *what, uint64_t value)
{
	uint64_t recorded = 0;

	if (!notes)
		return;
	if (is_recording) {
		expect(fwrite(&value, sizeof(value), 1, notes) == 1);
		return;
	}
	expect(fread(&recorded, sizeof(recorded), 1, notes) == 1);
	if (value == recorded)
		return;
	fprintf(stderr,
		"%s: %s:%d: %s is %" PRId64 ", but host memory gave %" PRId64
		"\n",
		running, file, line, what, (int64_t) value, (int64_t) recorded);
	_exit(EXIT_FAILURE);
}

void note_status_at(const char *file, int line, const MPI_Status *status,
		    MPI_Datatype type)
{
	int count, elements;

	MPI_Get_count(status, type, &count);
	MPI_Get_elements(status, type, &elements);
	note_at(file, line, "the source", status->MPI_SOURCE);
	note_at(file, line, "the tag", status->MPI_TAG);
	note_at(file, line, "the count", count);
	note_at(file, line, "the number of elements", elements);
}

/* A crash or a deadlock says which case it was. */
static void name_the_case(int number)
{
	static const char ending[] = ": crashed or hung\n";

	if (write(STDERR_FILENO, running, strlen(running)) < 0 ||
	    write(STDERR_FILENO, ending, sizeof(ending) - 1) < 0)
		_exit(EXIT_FAILURE);
	signal(number, SIG_DFL);
	raise(number);
}

static void open_notes(const struct test_case *test)
{
	char path[256];

	snprintf(path, sizeof(path), "%s/%s.%d.%d", folder, test->name, block,
		 rank);
	*strrchr(path, '/') = '.';
	notes = fopen(path, is_recording ? "w" : "r");
	expect(notes);
}

static void run_once(const struct test_case *test, enum placement placement)
{
	static const char *const names[] = {"the host", "devices",
					    "odd ranks' devices",
					    "device and host in turn"};

	snprintf(running, sizeof(running), "%s, rank %d, blocks of %d on %s",
		 test->name, rank, block, names[placement]);
	if (is_verbose && !rank)
		fprintf(stderr, "%.3f %s\n", MPI_Wtime(), running);
	alarm(CASE_SECONDS);
	if (test->kind != UNRECORDED)
		open_notes(test);
	buffers_start(placement);
	test->run();
	settle();
	if (notes) {
		expect(is_recording || fgetc(notes) == EOF);
		expect(!fclose(notes));
		notes = NULL;
	}
	expect(!npu_sim_violations());
	/* No wildcard may meet a message of the next run. */
	MPI_Barrier(WORLD);
}

static void run_case(const struct test_case *test)
{
	if (stays_on_host) {
		if (test->kind != UNRECORDED)
			run_once(test, ON_HOST);
		return;
	}
	run_once(test, ON_DEVICE);
	if (test->kind == EVERYWHERE) {
		run_once(test, ODD_RANKS);
		run_once(test, IN_TURN);
	}
}

static int run_cases(const char *pattern, int npu)
{
	int count = 0;

	expect(!npu_sim_init_called() && !npu_sim_open_devices());
	expect(!aclInit(NULL) && !aclrtSetDevice(npu));
	for (const struct test_case *test = cases; test; test = test->next) {
		if (fnmatch(pattern, test->name, FNM_EXTMATCH))
			continue;
		block = SHORT_BLOCK;
		if (test->kind == EVERYWHERE)
			run_case(test);
		block = LONG_BLOCK;
		run_case(test);
		expect(npu_sim_open_devices() == 1U << npu);
		count++;
	}
	strcpy(running, "after the cases");
	expect(!aclrtResetDevice(npu) && !aclFinalize());
	return count;
}

#if HAS_MPI_4
static MPI_Session session;

static void open_session(void)
{
	MPI_Group group;

	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
	MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
	MPI_Comm_create_from_group(group, "cases", MPI_INFO_NULL,
				   MPI_ERRORS_ARE_FATAL, &whole_job);
	MPI_Group_free(&group);
}

static void close_session(void)
{
	MPI_Comm_free(&whole_job);
	MPI_Session_finalize(&session);
}
#else
#define open_session()	expect(HAS_MPI_4)
#define close_session() expect(HAS_MPI_4)
#endif

int main(int argc, char **argv)
{
	int wanted = MPI_THREAD_SINGLE, provided, first = 0, count;
	bool has_session = false;

	for (int option; (option = getopt(argc, argv, "rhstvd:")) != -1;) {
		expect(option != '?');
		is_recording |= option == 'r';
		stays_on_host |= option == 'r' || option == 'h';
		has_session |= option == 's';
		is_verbose |= option == 'v';
		if (option == 't')
			wanted = MPI_THREAD_MULTIPLE;
		if (option == 'd')
			first = atoi(optarg);
	}
	expect(optind < argc);
	folder = argv[optind];

	if (has_session) {
		open_session();
	} else {
		MPI_Init_thread(NULL, NULL, wanted, &provided);
		expect(provided >= wanted);
		whole_job = MPI_COMM_WORLD;
	}
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	expect(ranks >= 2 && ranks <= RANKS_MAX);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	signal(SIGSEGV, name_the_case);
	signal(SIGALRM, name_the_case);
	count = run_cases(argv[optind + 1] ?: "*", first + rank);
	if (has_session)
		close_session();
	else
		MPI_Finalize();

	expect(count && !npu_sim_open_devices() && !npu_sim_violations());
	printf("rank %d: %d cases correct\n", rank, count);
	return EXIT_SUCCESS;
}
