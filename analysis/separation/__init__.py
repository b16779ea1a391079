"""Classical separation of the CMB from foregrounds, on the band powers between channels.

`powers` measures them and `response` says what they hold. `internal` and `fitted` are two ways to
combine the channels, the second by the model in `parametric`. Both give what `cleaned` defines.

A slot is one band of one harmonic field. A slot's matrix is between the rows that `differences`
makes of the channels, of which only the last holds any CMB.
"""
