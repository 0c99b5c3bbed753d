#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The probes of fi_npu check follow the machine that the emulator plays.
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

unset FI_NPU_STATS
export ASCEND_HOME_PATH="$NPU_BUILDDIR/sim/home"

# answers PROBE PATTERN [SETTING]...: each setting lacks its NPU_SIM_.
answers() {
	probe=$1 pattern=$2
	shift 2
	for setting; do
		set -- "$@" "NPU_SIM_$setting"
		shift
	done
	run env "$@" "$fi_npu" check --only "$probe"
	expect_text out "^$probe +$pattern"
}

answers die-access yes SOC=a3
answers die-access no SOC=a3 DIE_PEER_ACCESS=0
answers die-access '- ' SOC=a2
answers all-peers 'yes.*: 7 of them'
answers all-peers 'no.*: 6 of 14 are refused' SOC=a3 DEVICES=16
answers refused-import yes SOC=a3 DIE_PEER_ACCESS=0
answers refused-import no SOC=a3 DEVICES=16
answers refused-import '- .*not refused'
answers key-spans-blocks yes
answers key-spans-blocks no KEYS_SPAN=0
answers handle-numbers yes
answers handle-numbers '- ' SOC=950
answers failed-copy-event yes
answers failed-copy-event 'no.*was complete' UNSUPPORTED=aclrtSetStreamFailureMode

for soc in a2 a3 950; do
	answers stream-order yes SOC=$soc
done
answers value-wait yes
answers value-wait 'no.*aclrtValueWait' DRIVER=old
answers stream-order 'no.*cntr_wait_on_stream' DRIVER=old

answers pointer-query 'yes[^:]*$'
answers pointer-query no PAGEABLE=error
answers whole-granules yes
answers kernel-refuses yes
answers kernel-refuses 'no.*pinned memory' PINNED_READABLE=1
answers late-teardown yes
answers late-teardown 'no.*aclrtDestroyContext' FAIL_CALL=aclrtDestroyContext

answers hccp-shared-card yes
answers hccp-shared-card no FAIL_CALL=TsdProcessOpen
export ASCEND_RT_VISIBLE_DEVICES=2,5
answers hccp-service-id 'yes[^:]*$'
