"""Nonces whose solutions are all known, for the self-test."""

from hashfleet_kernels.equihash.algorithm import Equihash
from hashfleet_kernels.search.plan import KnownAnswer
from hashfleet_kernels.work import NO_BYTES, Work

_COUNTING_UP = bytes(range(136)) + (1).to_bytes(4, "little")

# For each (n, k): a header, and the share hash of each of its solutions under the default personalisation.
_ANSWERS = {
    (192, 7): (
        bytes(140),
        (
            0xDF73B48DFA5B6F657BFE84333DFD29EA1D7E6989644643810A8BFBF5F16A3BBB,
            0xAB2C986B7F1394F2E7495FF8F272C09B98C20D296030D99CBF666ADE65E87878,
            0x68CDA5127CA8BC7FF721C589AD731A5CD0E3B8068DC4C7F04101C9C7404F31EB,
            0x71BD728384462948827C54A2D909909527EE4A42E2CA086BA7DCA3C12D8AF8A1,
        ),
    ),
    (200, 9): (
        bytes(140),
        (
            0xD44A56A8E7EF88309749253CB005280999BC20A7D11C063F9EC16A29305A17EB,
            0xBD1DA4611AA6E618B880ABC15BCCE7A5342C2E607FB9C97FE3A8D286F69C0900,
        ),
    ),
    (210, 9): (
        bytes(64),
        (
            0xA7F47611893E4E626CC5753FF3C40313EE3EBDA52EB465ECF939A2A10CD9769F,
            0xF14441954408D59309FE02510D70353B8F96ED32AE56EC4DCB6878F843095183,
            0x423222277EA78576781F678D6D6E9B6795667B9F5DF9678CFECECD4669E378DF,
            0xA6B21089E58F075D81C9B0FB8ADB541D589A6815F1A157A4908888CA99B66C76,
        ),
    ),
    (144, 5): (
        bytes(140),
        (
            0x3DE70BCB3D954E27CD4DABC02A0532DC50298A58268A02EC684510A7AF6019BE,
            0x32AC833C274D6E727C886C488CDA853AF4D31B1645469979D253BEF482769BA1,
            0xF383C2A37D04FB1BE6FF08083311EA6EC67BE1210E84BE34E46EF3F9253C1EC5,
        ),
    ),
    (96, 5): (
        _COUNTING_UP,
        (
            0x45BD020D54A5CD47B22C76C53073CA8D640D52231CB5F1FE9541B6EE98DEA9DF,
            0x0E8F6C61CAD7B8C2349A9A0A9837444028843054C1CBC3815FEB7146D21F2E34,
        ),
    ),
    (48, 5): (
        _COUNTING_UP,
        (
            0x2C53E43E5ACE6B273ECF34C2A1C7291E94974AB5DB42A95C60277B9B0F71882F,
            0x9E38A838C686EAFF7175D9945FDE95002AB282E3C60BCA1EA4948D4D70B6BD42,
            0xE44F015DF57BFFAFDE72B2EA53BC4623457ADBF579A300BA790E831F282536F5,
        ),
    ),
}


def known_answer(algorithm: Equihash) -> KnownAnswer:
    header, hashes = _ANSWERS[algorithm.parameters.n, algorithm.parameters.k]
    work = Work(header, extranonce=NO_BYTES, personalization=algorithm.default_personalization)
    return KnownAnswer(work, first=0, count=1, target=algorithm.target_for(1), hashes=frozenset(hashes))
