/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The model's libibverbs: the device, its port and the way to the nic process.
 */
#include "library.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#undef ibv_query_port

static const struct model_profile *profile;
static struct sockaddr_un nic = {.sun_family = AF_UNIX};
static struct ibv_device device = {.node_type = IBV_NODE_CA, .name = "model0"};

__attribute__((constructor)) static void read_environment(void)
{
	const char *path = getenv(MODEL_SOCKET_VARIABLE);

	profile = model_find_profile(getenv(MODEL_PROFILE_VARIABLE));
	if (!profile || !path)
		misuse("the library was loaded without the nic command");
	snprintf(nic.sun_path, sizeof(nic.sun_path), "%s", path);
}

void misuse(const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "verbs model: %s\n", text);
	abort();
}

void *zeroed(size_t len)
{
	void *bytes = calloc(1, len);

	if (!bytes)
		misuse("out of memory");
	return bytes;
}

int connect_to_nic(void)
{
	int sock = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	while (sock >= 0 &&
	       connect(sock, (struct sockaddr *) &nic, sizeof(nic))) {
		if (errno != EINTR) {
			close(sock);
			return -1;
		}
	}
	return sock;
}

struct model_reply ask_on(int sock, const struct model_request *request)
{
	struct model_reply reply = {0};

	if (TEMP_FAILURE_RETRY(
		    send(sock, request, sizeof(*request), MSG_NOSIGNAL)) < 0 ||
	    (request->command != MODEL_POST_RECV &&
	     TEMP_FAILURE_RETRY(recv(sock, &reply, sizeof(reply), 0)) <= 0))
		misuse("the nic process has gone");
	return reply;
}

struct model_reply ask(struct ibv_context *context,
		       const struct model_request *request)
{
	struct model_reply reply;

	pthread_mutex_lock(&context->mutex);
	reply = ask_on(context->cmd_fd, request);
	pthread_mutex_unlock(&context->mutex);
	return reply;
}

int destroy(struct ibv_context *context, uint32_t handle)
{
	if (ask(context, &(struct model_request){.command = MODEL_DESTROY,
						 .handle = handle})
		    .err)
		misuse("an object is destroyed while another depends on it");
	return 0;
}

EXPORT const struct model_profile *model_profile(void)
{
	return profile;
}

EXPORT void model_set_loss(enum model_loss loss)
{
	int sock = connect_to_nic();

	ask_on(sock, &(struct model_request){.command = MODEL_SET_LOSS,
					     .loss = loss});
	close(sock);
}

/* libfabric's own providers would use calls that the model lacks. */
EXPORT struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = zeroed(2 * sizeof(void *));
	Dl_info caller;

	if (!dladdr(__builtin_return_address(0), &caller) ||
	    (!strstr(caller.dli_fname, "/libfabric.so") &&
	     !strstr(caller.dli_fname, "/librdmacm.so")))
		list[0] = &device;
	if (count)
		*count = list[0] != NULL;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free((void *) list);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *opened)
{
	struct ibv_context *context;
	int sock = connect_to_nic();

	if (sock < 0)
		return NULL;
	context = zeroed(sizeof(*context));
	*context = (struct ibv_context){.device = opened,
					.ops = queue_ops,
					.cmd_fd = sock,
					.async_fd = -1,
					.num_comp_vectors = 1};
	pthread_mutex_init(&context->mutex, NULL);
	return context;
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
	close(context->cmd_fd);
	free(context);
	return 0;
}

EXPORT int ibv_query_device(struct ibv_context *context,
			    struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.vendor_id = profile->vendor,
		.max_mr_size = 1ULL << 39,
		.max_qp_wr = QUEUE_MAX,
		.max_sge = 1,
		.max_cqe = CQ_MAX,
		.max_qp_rd_atom = 16,
		.max_qp_init_rd_atom = 16,
		.max_srq = profile->has_srq ? 1024 : 0,
		.max_srq_wr = profile->has_srq ? QUEUE_MAX : 0,
		.atomic_cap =
			profile->has_atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
		.phys_port_cnt = 1,
	};
	return 0;
}

EXPORT int ibv_query_port(struct ibv_context *context, uint8_t number,
			  struct _compat_ibv_port_attr *leading)
{
	struct ibv_port_attr *attr = (void *) leading;

	attr->state = IBV_PORT_ACTIVE;
	attr->max_mtu = IBV_MTU_4096;
	attr->active_mtu = MODEL_MTU;
	attr->max_msg_sz = profile->message_max;
	attr->link_layer = IBV_LINK_LAYER_ETHERNET;
	return number == 1 ? 0 : EINVAL;
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context,
				    struct ibv_gid_entry *entries, size_t room,
				    uint32_t flags, size_t entry_size)
{
	if (room < 2)
		return -EINVAL;
	for (uint32_t i = 0; i < 2; i++)
		entries[i] = (struct ibv_gid_entry){
			.gid.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1},
			.gid_index = i,
			.port_num = 1,
			.gid_type =
				i ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1,
			.ndev_ifindex = 1};
	return 2;
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = zeroed(sizeof(*pd));

	pd->context = context;
	pd->handle =
		ask(context, &(struct model_request){.command = MODEL_ALLOC_PD})
			.handle;
	return pd;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	destroy(pd->context, pd->handle);
	free(pd);
	return 0;
}

EXPORT const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	return status == IBV_WC_RETRY_EXC_ERR ? "out of retries" :
						"failed work request";
}
