from django import forms


class HelpForm(forms.Form):
    text = forms.CharField(label="What went wrong?", max_length=2000)


class DecisionForm(forms.Form):
    packet_id = forms.CharField()
    action_id = forms.CharField()
    resolution = forms.ChoiceField(choices={"approve": "Approve", "reject": "Reject"})
