"""Users' files, converted to the convention used inside cmbforge."""
