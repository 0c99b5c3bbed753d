/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Picks the target that NPU_FUZZ_TARGET names, and sets up what they share. */
#include "fuzz.h"
#include "util/copy.h"
#include <rdma/fi_tagged.h>
#include <stdio.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len);

static fuzz_target *target;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	static const struct {
		const char *name;
		fuzz_target *run;
	} targets[] = {
		{"address", fuzz_address},	 {"options", fuzz_options},
		{"descriptor", fuzz_descriptor}, {"handshake", fuzz_handshake},
		{"frames", fuzz_frames},
	};
	const char *name = getenv("NPU_FUZZ_TARGET");

	for (size_t i = 0; name && i < count_of(targets); i++) {
		if (!strcmp(name, targets[i].name))
			target = targets[i].run;
	}
	if (!target) {
		fputs("NPU_FUZZ_TARGET names no target\n", stderr);
		exit(2);
	}
	setenv("FI_PROVIDER", "npu", 1);
	setenv("FI_NPU_IFACE", "lo", 1);
	setenv("FI_NPU_BACKEND", "host", 1);
	/* Engines would use addresses that the input has made up. */
	setenv("FI_NPU_DISABLE", "ring,verbs,mte,cma,roce", 1);
	npu_options_define();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	target((struct input){bytes, len});
	return 0;
}

void input_take(struct input *input, void *to, size_t len)
{
	size_t taken = npu_min(len, input->len);

	memset(to, 0, len);
	npu_copy(to, input->bytes, taken);
	input->bytes += taken;
	input->len -= taken;
}

static struct fi_info *info;

struct fid_domain *victim_domain(void)
{
	static struct fid_fabric *fabric;
	static struct fid_domain *domain;

	if (domain)
		return domain;
	require(!npu_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, NULL, &info));
	require(!npu_fabric_open(info->fabric_attr, &fabric, NULL));
	require(!fi_domain(fabric, info, &domain, NULL));
	return domain;
}

void victim_open(struct victim *victim)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED, .size = 16};
	struct fid_domain *domain = victim_domain();
	struct fi_av_attr av_attr = {0};

	*victim = (struct victim){.region = calloc(1, REGION_LEN),
				  .guarded = calloc(1, REGION_LEN),
				  .buffer = calloc(1, REGION_LEN)};
	require(victim->region && victim->guarded && victim->buffer);
	require(!fi_av_open(domain, &av_attr, &victim->av, NULL));
	require(!fi_cq_open(domain, &cq_attr, &victim->cq, NULL));
	require(!fi_endpoint(domain, info, &victim->ep, NULL));
	require(!fi_ep_bind(victim->ep, &victim->av->fid, 0));
	require(!fi_ep_bind(victim->ep, &victim->cq->fid,
			    FI_TRANSMIT | FI_RECV));
	require(!fi_enable(victim->ep));
	require(!fi_mr_reg(domain, victim->region, REGION_LEN,
			   FI_REMOTE_READ | FI_REMOTE_WRITE, 0, REGION_KEY, 0,
			   &victim->mr, NULL));
	require(!fi_mr_reg(domain, victim->guarded, REGION_LEN, FI_REMOTE_READ,
			   0, 0, 0, &victim->guarded_mr, NULL));
	require(!fi_recv(victim->ep, victim->buffer, REGION_LEN, NULL,
			 FI_ADDR_UNSPEC, NULL));
}

void victim_progress(struct victim *victim)
{
	struct fi_cq_err_entry entry = {0};

	if (fi_cq_read(victim->cq, &entry, 1) == -FI_EAVAIL)
		fi_cq_readerr(victim->cq, &entry, 0);
}

void victim_close(struct victim *victim)
{
	static const char zeros[REGION_LEN];

	require(!fi_close(&victim->ep->fid));
	require(!fi_close(&victim->mr->fid));
	require(!fi_close(&victim->guarded_mr->fid));
	require(!fi_close(&victim->cq->fid));
	require(!fi_close(&victim->av->fid));
	require(!memcmp(victim->guarded, zeros, REGION_LEN));
	free(victim->region);
	free(victim->guarded);
	free(victim->buffer);
}

struct npu_addr absent_peer(const struct victim *victim)
{
	struct npu_addr addr = npu_ep_of(victim->ep)->worker->links.ep.addr;

	addr.id ^= 1 << (NPU_SERIAL_BITS - 1);
	return addr;
}
