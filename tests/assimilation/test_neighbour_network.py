import torch
from torch.nn.functional import silu

from isopleth.assimilation.networks.neighbours import ALL, NeighbourNetwork, Surroundings


def test_the_correction_is_each_neighbours_weighed_values_summed():
    torch.manual_seed(0)
    network = NeighbourNetwork(members=3, place_features=4, neighbour_features=5, width=6).double()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    shapes = [(7, 4), (7, 8, 5), (7, 8, 2), (7, 8), (7,), (7,)]
    read = Surroundings(*(torch.rand(shape, dtype=torch.float64) for shape in shapes))

    place = network.place(read.place[None], ALL)
    pairs = silu(network.pair(silu(network.neighbour(read.neighbours[None], ALL) + place[:, :, None]), ALL))
    of_each = network.weighing(pairs, ALL) * read.values * read.attention[..., None]
    expected = of_each.sum((2, 3)).tanh()
    torch.testing.assert_close(network(read)[0], expected)
    torch.testing.assert_close(network(read, slice(1, 2))[0], expected[1:2])
