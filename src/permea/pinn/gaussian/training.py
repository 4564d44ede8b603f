import numpy as np
from permea.pinn.network import Trained
def train(*a): return Trained(None, np.zeros(0), False)
