/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "link/link.h"
#include "ctl/dialler.h"
#include "util/log.h"
#include <sys/epoll.h>

/* In order of preference. */
static const struct npu_link_ops *const link_table[] = {
	&npu_ring_link,
	&npu_verbs_link,
	&npu_socket_link,
};

struct link_body {
	uint64_t path;
	struct npu_link_terms terms;
};

struct notice {
	struct npu_list entry;
	struct npu_addr peer;
	bool has_closed;
};

struct npu_dial {
	struct npu_links *links;
	struct npu_addr peer;
	size_t next; /* in link_table */
	struct npu_dialler dialler;
	bool has_answer; /* but the link has yet to confirm */
	struct npu_channel *channel;
	int err;
	enum npu_path failed;
};

static void channel_init(struct npu_channel *channel, struct npu_link *link,
			 const struct npu_addr *peer)
{
	channel->ops = link->ops;
	channel->link = link;
	channel->peer = *peer;
	npu_list_init(&channel->entry);
}

static void list_active(struct npu_links *links)
{
	struct npu_link **active = links->active;

	memset(links->active, 0, sizeof(links->active));
	for (size_t path = 0; path < NPU_LINK_COUNT; path++) {
		if (links->all[path] && links->all[path]->channel_count)
			*active++ = links->all[path];
	}
}

int npu_channel_start(struct npu_channel *channel)
{
	struct npu_link *link = channel->link;
	int ret = link->ops->start(channel);

	if (ret)
		return ret;
	if (!link->channel_count++) {
		list_active(link->links);
		/* Whoever sleeps has not armed this link. */
		npu_ctl_ep_wake(&link->links->ep);
	}
	return 0;
}

int npu_send_by_sendv(struct npu_channel *channel, uint64_t word, uint64_t tag,
		      uint64_t data, const void *payload)
{
	struct npu_frame frame = {.word = word, .tag = tag, .data = data};
	struct iovec iov = {(void *) payload, frame.len};

	return channel->ops->sendv(channel, &frame, &iov, 1);
}

bool npu_channel_finish(struct npu_channel *channel, uint64_t word,
			uint64_t tag, uint64_t data)
{
	const struct npu_link_ops *ops = channel->ops;

	if (!channel->has_sent_last &&
	    ops->send(channel, word, tag, data, NULL) == -FI_EAGAIN) {
		if (!ops->send_last)
			return false;
		ops->send_last(channel, word, tag, data);
	}
	channel->has_sent_last = true;
	return !ops->settled || ops->settled(channel) >= channel->sent;
}

void npu_channel_close(struct npu_channel *channel)
{
	struct npu_link *link = channel->link;

	npu_assert(link->channel_count);
	link->ops->close_channel(channel);
	if (!--link->channel_count)
		list_active(link->links);
}

static int serve_link(void *context, struct npu_ctl_request *request)
{
	struct npu_links *links = request->ep->owner;
	struct link_body offer, answer = {0};
	struct npu_channel *channel;
	struct npu_link *link;
	int ret;

	npu_message_get(request->in, &offer);
	link = offer.path < NPU_LINK_COUNT ? links->all[offer.path] : NULL;
	if (!link || !(link->ops->route &
		       (request->local ? NPU_ROUTE_LOCAL : NPU_ROUTE_NETWORK)))
		return -FI_EOPNOTSUPP;
	ret = link->ops->accept(link, request, &offer.terms, &answer.terms,
				&channel);
	if (ret)
		return ret;
	npu_message_put(&request->out, &answer);
	channel_init(channel, link, &request->in->wire.from);
	npu_list_append(&links->inbox, &channel->entry);
	atomic_store(&links->inbox_filled, true);
	npu_ctl_ep_wake(&links->ep);
	return 0;
}

struct npu_call *npu_links_closing_call(struct npu_links *links,
					const struct npu_addr *peer,
					bool has_closed)
{
	struct npu_call *call = npu_call_new(
		&links->ep, peer, NPU_SERVICE_CLOSING, NPU_ROUTE_ANY);
	uint64_t body = has_closed;

	if (call)
		npu_message_put(&call->request, &body);
	return call;
}

static int serve_closing(void *context, struct npu_ctl_request *request)
{
	struct npu_links *links = request->ep->owner;
	struct notice *notice = malloc(sizeof(*notice));
	uint64_t body;

	if (!notice)
		return -FI_ENOMEM;
	npu_message_get(request->in, &body);
	notice->has_closed = body;
	notice->peer = request->in->wire.from;
	npu_list_append(&links->notices, &notice->entry);
	atomic_store(&links->inbox_filled, true);
	npu_ctl_ep_wake(&links->ep);
	return 0;
}

/* The peer's sends on these may have completed, so they must not be dropped. */
static void postpone(struct npu_links *links, struct npu_list *channels,
		     int err)
{
	struct npu_ctl *ctl = links->ep.ctl;

	NPU_WARN_ONCE(FI_LOG_EP_CTRL, "new peers must wait: %s\n",
		      fi_strerror(-err));
	npu_guard(&ctl->lock);
	npu_list_splice(&links->inbox, channels);
	atomic_store(&links->inbox_filled, true);
}

/* Hands new channels and notices to the sink. The service thread holds the lock
 * until its reply is out, so no frame of ours can overtake that. */
int npu_links_adopt(struct npu_links *links)
{
	struct npu_ctl *ctl = links->ep.ctl;
	struct npu_channel *channel;
	struct npu_list arrived, notices;
	struct notice *notice;
	int count = 0, ret;

	npu_list_init(&arrived);
	npu_list_init(&notices);
	pthread_mutex_lock(&ctl->lock);
	atomic_store(&links->inbox_filled, false);
	npu_list_splice(&arrived, &links->inbox);
	npu_list_splice(&notices, &links->notices);
	pthread_mutex_unlock(&ctl->lock);

	for (; (channel = npu_list_pop(&arrived, struct npu_channel, entry));
	     count++) {
		ret = links->sink->accepted(channel);
		if (npu_is_shortage(ret)) {
			npu_list_append(&arrived, &channel->entry);
			postpone(links, &arrived, ret);
			break;
		}
		if (ret)
			channel->ops->close_channel(channel);
	}
	npu_list_foreach_safe (notice, &notices, entry) {
		links->sink->closing(links, &notice->peer, notice->has_closed);
		free(notice);
	}
	return count;
}

void npu_links_prepare(const struct npu_options *options)
{
	for (size_t i = 0; i < count_of(link_table); i++) {
		if (link_table[i]->prepare &&
		    npu_path_allowed(options, link_table[i]->path))
			link_table[i]->prepare();
	}
}

void npu_links_serve(struct npu_ctl *ctl)
{
	npu_ctl_serve(ctl, NPU_SERVICE_LINK, serve_link, NULL);
	npu_ctl_serve(ctl, NPU_SERVICE_CLOSING, serve_closing, NULL);
}

static void close_links(struct npu_links *links)
{
	for (size_t path = 0; path < NPU_LINK_COUNT; path++) {
		if (links->all[path])
			links->all[path]->ops->close(links->all[path]);
		free(links->all[path]);
		links->all[path] = NULL;
	}
}

static int open_links(struct npu_links *links, struct npu_ctl *ctl)
{
	const struct npu_link_ops *ops;
	struct npu_link *link;
	int ret;

	npu_list_init(&links->inbox);
	npu_list_init(&links->notices);
	links->ep.ctl = ctl;
	links->ep.owner = links;
	for (size_t i = 0; i < count_of(link_table); i++) {
		ops = link_table[i];
		if (!npu_path_allowed(ctl->options, ops->path))
			continue;
		link = npu_alloc_apart(ops->size);
		if (!link)
			return -FI_ENOMEM;
		*link = (struct npu_link){.ops = ops, .links = links};
		ret = ops->open(link);
		if (ret) {
			free(link);
			return ret;
		}
		links->all[ops->path] = link;
	}
	return 0;
}

int npu_links_open(struct npu_links *links, struct npu_ctl *ctl,
		   const struct npu_addr *place)
{
	int ret = open_links(links, ctl);

	if (!ret)
		ret = npu_ctl_ep_open(ctl, &links->ep, place);
	if (ret)
		close_links(links);
	return ret;
}

int npu_links_open_context(struct npu_links *links,
			   const struct npu_links *first, unsigned int context)
{
	int ret = open_links(links, first->ep.ctl);

	if (!ret)
		ret = npu_ctl_ep_open_context(&links->ep, &first->ep, context);
	if (ret)
		close_links(links);
	return ret;
}

/* Engines then drop the queue pairs by which peers reached the closed endpoint,
 * so that no NIC goes on using its buffers. */
static void check_watches_now(struct npu_ctl *ctl)
{
	struct npu_watch *watch;

	npu_guard(&ctl->lock);
	npu_list_foreach (watch, &ctl->watches, entry)
		watch->check(watch);
}

void npu_links_close(struct npu_links *links)
{
	struct npu_channel *channel;
	struct notice *notice;

	npu_ctl_ep_close(&links->ep);
	check_watches_now(links->ep.ctl);
	npu_list_foreach_safe (notice, &links->notices, entry)
		free(notice);
	while ((channel =
			npu_list_pop(&links->inbox, struct npu_channel, entry)))
		channel->ops->close_channel(channel);
	close_links(links);
}

int npu_links_arm(struct npu_links *links, int epoll)
{
	struct epoll_event event = {.events = EPOLLIN};
	int fd;

	for (struct npu_link **link = links->active; *link; link++) {
		fd = (*link)->ops->arm(*link);
		if (fd >= 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) &&
		    errno != EEXIST)
			return npu_errno();
	}
	/* No wakeup will come for a channel that was postponed. */
	return atomic_load(&links->inbox_filled) ? -FI_EAGAIN : 0;
}

struct npu_dial *npu_dial_new(struct npu_links *links,
			      const struct npu_addr *peer)
{
	struct npu_dial *dial = calloc(1, sizeof(*dial));

	if (dial) {
		dial->links = links;
		dial->peer = *peer;
	}
	return dial;
}

static void abandon_attempt(struct npu_dial *dial)
{
	npu_call_end(&dial->dialler.call);
	dial->has_answer = false;
	if (dial->channel)
		dial->channel->ops->close_channel(dial->channel);
	dial->channel = NULL;
}

static int make_offer(struct npu_dial *dial, struct npu_link *link)
{
	struct link_body offer = {.path = link->ops->path};
	const struct npu_addr peer = dial->peer;
	int ret = npu_dialler_start(&dial->dialler, &dial->links->ep, &peer,
				    NPU_SERVICE_LINK, link->ops->route);

	if (ret)
		return ret;
	if (!dial->dialler.call->routes)
		return -FI_EHOSTUNREACH;
	ret = link->ops->offer(link, dial->dialler.call, &offer.terms,
			       &dial->channel);
	if (ret)
		return ret;
	channel_init(dial->channel, link, &peer);
	npu_message_put(&dial->dialler.call->request, &offer);
	return 0;
}

static int attempt(struct npu_dial *dial, struct npu_link *link, int timeout_ms,
		   struct npu_channel **channel)
{
	int ret = dial->channel ? 0 : make_offer(dial, link);
	struct link_body answer;

	if (!ret && !dial->has_answer)
		ret = npu_call_poll(dial->dialler.call, timeout_ms);
	if (ret)
		return ret;
	dial->has_answer = true;
	npu_message_get(&dial->dialler.call->reply, &answer);
	ret = link->ops->confirm(dial->channel, dial->dialler.call,
				 &answer.terms);
	if (!ret)
		ret = npu_channel_start(dial->channel);
	if (ret)
		return ret;
	*channel = dial->channel;
	dial->channel = NULL;
	return 0;
}

int npu_dial_poll(struct npu_dial *dial, int timeout_ms,
		  struct npu_channel **channel)
{
	struct npu_link *link;
	int ret;

	for (; dial->next < count_of(link_table); dial->next++) {
		link = dial->links->all[link_table[dial->next]->path];
		if (!link)
			continue;
		ret = attempt(dial, link, timeout_ms, channel);
		while (npu_dialler_may_repeat(&dial->dialler, ret)) {
			abandon_attempt(dial);
			ret = attempt(dial, link, timeout_ms, channel);
		}
		if (!ret && dial->err)
			NPU_FALLBACK(slower_link, FI_LOG_EP_CTRL,
				     "using the %s link to %s, as the %s link "
				     "failed: %s\n",
				     npu_path_names[link->ops->path],
				     npu_addr_text(&dial->peer).str,
				     npu_path_names[dial->failed],
				     fi_strerror(-dial->err));
		if (!ret || ret == -FI_EAGAIN)
			return ret;
		/* A link with no route to this peer has not failed. */
		if (!dial->dialler.call || dial->dialler.call->routes) {
			dial->err = ret;
			dial->failed = link->ops->path;
		}
		/* The next link would wait as long for the same host. */
		if (dial->dialler.call && !dial->has_answer &&
		    dial->dialler.call->routes == NPU_ROUTE_NETWORK &&
		    npu_is_outage(ret))
			dial->next = count_of(link_table);
		abandon_attempt(dial);
	}
	return dial->err ? dial->err : -FI_EHOSTUNREACH;
}

void npu_dial_free(struct npu_dial *dial)
{
	if (dial)
		abandon_attempt(dial);
	free(dial);
}
