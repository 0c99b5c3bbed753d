/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* nic PROFILE COMMAND...: serves the model's library while the command runs. */
#include "nic.h"
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define EVENTS	 64
#define NOBODY	 65534
#define RETRY_MS 1

const struct model_profile *profile;

static char folder[] = "/tmp/fi_npu-model-XXXXXX";
static struct sockaddr_un name = {.sun_family = AF_UNIX};
static int listener, epoll;

static void remove_socket(void)
{
	unlink(name.sun_path);
	rmdir(folder);
}

void die(const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "verbs model: %s\n", text);
	remove_socket();
	_exit(EXIT_FAILURE);
}

void *zeroed(size_t len)
{
	void *bytes = calloc(1, len);

	if (!bytes)
		die("out of memory");
	return bytes;
}

static void watch(int sock, struct client *client)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = client};

	if (epoll_ctl(epoll, EPOLL_CTL_ADD, sock, &event))
		die("epoll_ctl: %m");
}

/* Tests that give up root's privileges must still get in. */
static void open_listener(void)
{
	if (!mkdtemp(folder))
		die("mkdtemp: %m");
	snprintf(name.sun_path, sizeof(name.sun_path), "%s/nic", folder);
	epoll = epoll_create1(EPOLL_CLOEXEC);
	listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (epoll < 0 || listener < 0 ||
	    bind(listener, (struct sockaddr *) &name, sizeof(name)) ||
	    listen(listener, SOMAXCONN) || chmod(folder, 0711) ||
	    chmod(name.sun_path, 0666))
		die("cannot listen at %s: %m", name.sun_path);
	watch(listener, NULL);
}

static void admit(void)
{
	int sock = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	socklen_t len = sizeof(struct ucred);
	struct client *client;
	struct ucred caller;

	if (sock < 0 ||
	    getsockopt(sock, SOL_SOCKET, SO_PEERCRED, &caller, &len))
		die("accept: %m");
	if (caller.uid != geteuid() && (geteuid() || caller.uid != NOBODY)) {
		close(sock);
		return;
	}
	client = zeroed(sizeof(*client));
	*client = (struct client){sock, caller.pid};
	watch(sock, client);
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the epoll holds it. */
}

static void attend(struct client *client)
{
	struct model_request request;
	struct model_reply reply;
	ssize_t len;

	while ((len = recv(client->sock, &request, sizeof(request),
			   MSG_DONTWAIT)) == sizeof(request)) {
		reply = serve(client, &request);
		if (request.command != MODEL_POST_RECV) {
			send(client->sock, &reply, sizeof(reply), MSG_NOSIGNAL);
			return;
		}
	}
	if (len < 0 && errno == EAGAIN)
		return;
	forget_client(client);
	close(client->sock);
	free(client);
}

/* As a descendant, whose memory this process may touch under Yama too. */
static pid_t start(char **command)
{
	const char *others = getenv("LD_LIBRARY_PATH");
	char *path;
	pid_t pid = fork();

	if (pid < 0)
		die("fork: %m");
	if (pid)
		return pid;
	if (asprintf(&path, "%s%s%s", MODEL_LIBDIR, others ? ":" : "",
		     others ? others : "") < 0 ||
	    setenv("LD_LIBRARY_PATH", path, 1) ||
	    setenv(MODEL_PROFILE_VARIABLE, profile->name, 1) ||
	    setenv(MODEL_SOCKET_VARIABLE, name.sun_path, 1))
		die("out of memory");
	execvp(command[0], command);
	die("%s: %m", command[0]);
}

static void interrupt(int signal)
{
}

/* Returns the command's status. Its end interrupts the wait. */
static int serve_during(pid_t command)
{
	struct epoll_event events[EVENTS];
	sigset_t while_waiting, child;
	int count = 0, status;

	signal(SIGCHLD, interrupt);
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, &while_waiting);
	while (count > 0 || waitpid(command, &status, WNOHANG) != command) {
		count = epoll_pwait(epoll, events, EVENTS,
				    retry_waiting() ? RETRY_MS : -1,
				    &while_waiting);
		for (int i = 0; i < count; i++) {
			if (events[i].data.ptr)
				attend(events[i].data.ptr);
			else
				admit();
		}
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int main(int argc, char **argv)
{
	struct rlimit files;
	pid_t command;
	int status;

	profile = argc > 2 ? model_find_profile(argv[1]) : NULL;
	if (!profile) {
		fputs("Usage: nic mlx5|hns|irdma|bnxt_re COMMAND...\n", stderr);
		return 2;
	}
	open_listener();
	command = start(argv + 2);
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	status = serve_during(command);
	remove_socket();
	/* The command's last clients need not have been seen to go. */
	_exit(status);
}
