#include "daemon/service/fleet_wait.h"

#include "daemon/service/request.h"
#include "daemon/service/service_state.h"

static void on_answer(FleetWaiter *waiter, const char *answer) {
    FleetWait *wait = CONTAINER_OF(waiter, FleetWait, waiter);
    AUTO(session_unref) Session *session = wait->session;

    wait->answer = answer;
    if (session->transport)
        wait->resume(session);
}

bool fleet_wait_start(FleetWait *wait, Session *session, FleetWaiter question,
                      FleetResume *resume) {
    *wait = (FleetWait){.waiter = question, .session = session, .resume = resume};
    wait->waiter.done = on_answer;
    wait->waiter.pid = (uint32_t)session->peer.pid;
    wait->answer =
        replicator_ask(&session->service->replicator, &session->request->address, &wait->waiter);
    if (!wait->answer)
        session_ref(session);
    return !wait->answer;
}
