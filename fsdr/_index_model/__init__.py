"""The index model behind FourierSDR."""
