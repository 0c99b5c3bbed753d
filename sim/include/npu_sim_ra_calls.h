/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The calls of libra.so, each as NPU_SIM_NET_CALL(name, the old release's name,
 * flags, (parameters), (arguments)). Programs include npu_sim_hccp.h instead.
 */
/* clang-format off */
NPU_SIM_NET_CALL(RaInit, ra_init, 0,
	(struct ra_config *config), (config))
NPU_SIM_NET_CALL(RaDeinit, ra_deinit, SIM_RELEASES,
	(struct ra_config *config), (config))

NPU_SIM_NET_CALL(RaGetIfnum, ra_get_ifnum, 0,
	(struct ra_interface_query *query, uint32_t *count), (query, count))
NPU_SIM_NET_CALL(RaGetIfaddrs, ra_get_ifaddrs, 0,
	(struct ra_interface_query *query, struct ra_interface *list,
	 uint32_t *count), (query, list, count))
NPU_SIM_NET_CALL(RaRdevGetHandle, ra_rdev_get_handle, 0,
	(uint32_t phy, void **handle), (phy, handle))
NPU_SIM_NET_CALL(RaRdevInitV2, ra_rdev_init_v2, 0,
	(struct ra_port_options options, struct ra_port where, void **handle),
	(options, where, handle))
NPU_SIM_NET_CALL(RaRdevDeinit, ra_rdev_deinit, SIM_RELEASES,
	(void *handle, uint32_t notify), (handle, notify))
NPU_SIM_NET_CALL(RaRdevGetSupportLite, ra_rdev_get_support_lite, 0,
	(void *handle, int *lite), (handle, lite))
NPU_SIM_NET_CALL(RaRdevGetPortStatus, ra_rdev_get_port_status, 0,
	(void *handle, int *active), (handle, active))
NPU_SIM_NET_CALL(RaRdevGetCqeErrInfoList, ra_rdev_get_cqe_err_info_list, 0,
	(void *handle, struct ra_qp_error *list, uint32_t *count),
	(handle, list, count))
NPU_SIM_NET_CALL(RaRegisterMr, ra_register_mr, 0,
	(const void *port, struct ra_mr *info, void **handle),
	(port, info, handle))
NPU_SIM_NET_CALL(RaDeregisterMr, ra_deregister_mr, SIM_RELEASES,
	(const void *port, void *handle), (port, handle))
NPU_SIM_NET_CALL(RaQpCreate, ra_qp_create, 0,
	(void *port, int type, int mode, void **handle),
	(port, type, mode, handle))
NPU_SIM_NET_CALL(RaTypicalQpCreate, ra_typical_qp_create, 0,
	(void *port, int type, int mode, struct ra_qp_name *name,
	 void **handle), (port, type, mode, name, handle))
NPU_SIM_NET_CALL(RaTypicalQpModify, ra_typical_qp_modify, 0,
	(void *handle, struct ra_qp_name *local, struct ra_qp_name *remote),
	(handle, local, remote))
NPU_SIM_NET_CALL(RaQpConnectAsync, ra_qp_connect_async, 0,
	(void *handle, const void *link), (handle, link))
NPU_SIM_NET_CALL(RaGetQpStatus, ra_get_qp_status, 0,
	(void *handle, int *status), (handle, status))
NPU_SIM_NET_CALL(RaQpDestroy, ra_qp_destroy, SIM_RELEASES,
	(void *handle), (handle))
NPU_SIM_NET_CALL(RaSendWrV2, ra_send_wr_v2, 0,
	(void *handle, struct ra_wr *wr, struct ra_doorbell *doorbell),
	(handle, wr, doorbell))
NPU_SIM_NET_CALL(RaPollCq, ra_poll_cq, 0,
	(void *handle, bool send, uint32_t count, struct ra_wc *list),
	(handle, send, count, list))

NPU_SIM_NET_CALL(RaSocketInit, ra_socket_init, 0,
	(int position, struct ra_port where, void **handle),
	(position, where, handle))
NPU_SIM_NET_CALL(RaSocketDeinit, ra_socket_deinit, SIM_RELEASES,
	(void *handle), (handle))
NPU_SIM_NET_CALL(RaSocketListenStart, ra_socket_listen_start, 0,
	(struct ra_listen *list, uint32_t count), (list, count))
NPU_SIM_NET_CALL(RaSocketListenStop, ra_socket_listen_stop, SIM_RELEASES,
	(struct ra_listen *list, uint32_t count), (list, count))
NPU_SIM_NET_CALL(RaSocketWhiteListAdd, ra_socket_white_list_add, 0,
	(void *handle, struct ra_allow *list, uint32_t count),
	(handle, list, count))
NPU_SIM_NET_CALL(RaSocketWhiteListDel, ra_socket_white_list_del, SIM_RELEASES,
	(void *handle, struct ra_allow *list, uint32_t count),
	(handle, list, count))
NPU_SIM_NET_CALL(RaSocketBatchConnect, ra_socket_batch_connect, 0,
	(struct ra_connect *list, uint32_t count), (list, count))
NPU_SIM_NET_CALL(RaSocketBatchAbort, ra_socket_batch_abort, SIM_RELEASES,
	(struct ra_connect *list, uint32_t count), (list, count))
NPU_SIM_NET_CALL(RaGetSockets, ra_get_sockets, 0,
	(uint32_t role, struct ra_connection *list, uint32_t count,
	 uint32_t *up), (role, list, count, up))
NPU_SIM_NET_CALL(RaSocketBatchClose, ra_socket_batch_close, SIM_RELEASES,
	(struct ra_close *list, uint32_t count), (list, count))

NPU_SIM_NET_CALL(RaGetDevEidInfoNum, ra_get_dev_eid_info_num, 0,
	(struct ub_device device, uint32_t *count), (device, count))
NPU_SIM_NET_CALL(RaGetDevEidInfoList, ra_get_dev_eid_info_list, 0,
	(struct ub_device device, struct ub_eid_info *list, uint32_t *count),
	(device, list, count))
NPU_SIM_NET_CALL(RaCtxInit, ra_ctx_init, 0,
	(int *position, struct ub_context_attr *attr, void **handle),
	(position, attr, handle))
NPU_SIM_NET_CALL(RaCtxDeinit, ra_ctx_deinit, SIM_RELEASES,
	(void *handle), (handle))
NPU_SIM_NET_CALL(RaGetDevBaseAttr, ra_get_dev_base_attr, 0,
	(void *context, struct ub_limits *limits), (context, limits))
NPU_SIM_NET_CALL(RaCtxTokenIdAlloc, ra_ctx_token_id_alloc, 0,
	(void *context, uint32_t *id, void **handle), (context, id, handle))
NPU_SIM_NET_CALL(RaCtxTokenIdFree, ra_ctx_token_id_free, SIM_RELEASES,
	(void *context, void *handle), (context, handle))
NPU_SIM_NET_CALL(RaCtxLmemRegister, ra_ctx_lmem_register, 0,
	(void *context, struct ub_registration *info, void **handle),
	(context, info, handle))
NPU_SIM_NET_CALL(RaCtxLmemUnregister, ra_ctx_lmem_unregister, SIM_RELEASES,
	(void *context, void *handle), (context, handle))
NPU_SIM_NET_CALL(RaCtxRmemImport, ra_ctx_rmem_import, 0,
	(void *context, struct ub_memory_import *info, void **handle),
	(context, info, handle))
NPU_SIM_NET_CALL(RaCtxRmemUnimport, ra_ctx_rmem_unimport, SIM_RELEASES,
	(void *context, void *handle), (context, handle))
NPU_SIM_NET_CALL(RaCtxChanCreate, ra_ctx_chan_create, 0,
	(void *context, struct ub_channel *info, void **handle),
	(context, info, handle))
NPU_SIM_NET_CALL(RaCtxChanDestroy, ra_ctx_chan_destroy, SIM_RELEASES,
	(void *context, void *handle), (context, handle))
NPU_SIM_NET_CALL(RaCtxCqCreate, ra_ctx_cq_create, 0,
	(void *context, struct ub_cq *info, void **handle),
	(context, info, handle))
NPU_SIM_NET_CALL(RaCtxCqDestroy, ra_ctx_cq_destroy, SIM_RELEASES,
	(void *context, void *handle), (context, handle))
NPU_SIM_NET_CALL(RaCtxQpCreate, ra_ctx_qp_create, 0,
	(void *context, struct ub_jetty_attr *attr, struct ub_jetty_info *info,
	 void **handle), (context, attr, info, handle))
NPU_SIM_NET_CALL(RaCtxQpDestroy, ra_ctx_qp_destroy, SIM_RELEASES,
	(void *handle), (handle))
NPU_SIM_NET_CALL(RaCtxQpQueryBatch, ra_ctx_qp_query_batch, 0,
	(void **handles, struct ub_jetty_state *list, uint32_t *count),
	(handles, list, count))
NPU_SIM_NET_CALL(RaCtxQpImport, ra_ctx_qp_import, 0,
	(void *context, struct ub_jetty_import *info, void **handle),
	(context, info, handle))
NPU_SIM_NET_CALL(RaCtxQpUnimport, ra_ctx_qp_unimport, SIM_RELEASES,
	(void *context, void *handle), (context, handle))
NPU_SIM_NET_CALL(RaCtxQpBind, ra_ctx_qp_bind, 0,
	(void *handle, void *remote), (handle, remote))
NPU_SIM_NET_CALL(RaCtxQpUnbind, ra_ctx_qp_unbind, SIM_RELEASES,
	(void *handle), (handle))
NPU_SIM_NET_CALL(RaBatchSendWr, ra_batch_send_wr, 0,
	(void *handle, struct ub_wr *list, struct ub_posted *posted,
	 uint32_t count, uint32_t *done), (handle, list, posted, count, done))
NPU_SIM_NET_CALL(RaCtxUpdateCi, ra_ctx_update_ci, 0,
	(void *handle, uint16_t index), (handle, index))
/* clang-format on */
