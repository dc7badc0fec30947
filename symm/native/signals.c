/* Signals on pads that the CPU can address. This is also the host twin of kernels/signals.cu.
 *
 * Word `channel * world + source` of the receiver's pad is 1 while a signal waits to be taken. A put is a
 * release and a take is an acquire, so what the sender wrote before is visible to the receiver after. */
#include "control.h"

typedef struct {
    _Atomic uint32_t *pads[MAX_RANKS];
    size_t base;
    uint64_t to_put, to_take;
} Exchange;

static bool flip(_Atomic uint32_t *word, uint32_t from, uint32_t to) {
    /* Looking first keeps the cache line shared while we wait. */
    return atomic_load(word) == from && atomic_compare_exchange_strong(word, &from, to);
}

static uint64_t advance(Control *self, void *state) {
    Exchange *exchange = state;
    uint64_t changed = 0;
    for (uint64_t left = exchange->to_put | exchange->to_take; left; left &= left - 1) {
        int peer = __builtin_ctzll(left);
        if (exchange->to_put & BIT(peer) && flip(exchange->pads[peer] + exchange->base + self->rank, 0, 1)) {
            exchange->to_put &= ~BIT(peer);
            changed |= BIT(peer);
        }
        if (exchange->to_take & BIT(peer) && flip(exchange->pads[self->rank] + exchange->base + peer, 1, 0)) {
            exchange->to_take &= ~BIT(peer);
            changed |= BIT(peer);
        }
    }
    ring(self, changed);
    return exchange->to_put | exchange->to_take;
}

PyObject *control_signal(Control *self, PyObject *args) {
    unsigned int op, channel, peer;
    const char *pads;
    Py_ssize_t size;
    uint64_t timeout_ms;
    if (!PyArg_ParseTuple(args, "Iy#IIK", &op, &pads, &size, &channel, &peer, &timeout_ms))
        return NULL;
    if ((size_t)size != self->world * sizeof(void *) || peer >= (unsigned)self->world)
        return PyErr_Format(PyExc_ValueError, "expected the pads and a peer of %d ranks", self->world);
    Exchange exchange;
    memcpy(exchange.pads, pads, size);
    exchange.base = (size_t)channel * self->world;
    exchange.to_put = op == OP_BARRIER ? self->peers : op == OP_PUT ? BIT(peer) : 0;
    exchange.to_take = op == OP_BARRIER ? self->peers : op == OP_WAIT ? BIT(peer) : 0;
    return await_or_report(self, advance, &exchange, op, channel, timeout_ms);
}
