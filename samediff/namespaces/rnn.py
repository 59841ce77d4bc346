"""The methods of `sd.rnn`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import gated_units, lstm


class RNN(Namespace):
    """`sd.rnn`: recurrent layers and their cells."""

    # Sequences
    lstm_layer = method(lstm.LstmLayer)
    lstm_block = method(lstm.LstmBlock)
    gru = method(gated_units.Gru)
    sru = method(gated_units.Sru)

    # Single steps
    lstm_cell = method(lstm.LstmCell)
    gru_cell = method(gated_units.GruCell)
    sru_cell = method(gated_units.SruCell)
